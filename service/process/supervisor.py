"""Keeps the worker processes running: starts them, replaces one that dies, and stops them together.

Workers are forked after the imports and before any model is loaded, so they start quickly and share that memory.
uvicorn's own supervisor imports everything again in each, and can't pass on why one failed to start.
"""

import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from model_store.errors import DeferralError

log = logging.getLogger(__name__)

Lines = list[tuple[int, str]]
Report = Callable[[Lines], None]
# The worker of this number serves on the socket, and calls back with a few lines for the log once it is ready.
Serve = Callable[[int, socket.socket, Report], None]

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_RETRY_SECONDS = 1
_fork = multiprocessing.get_context("fork")


class _StopError(Exception):
    pass


def supervise(serve: Serve, sockets: Sequence[socket.socket], on_ready: Callable[[], None]) -> None:
    """One worker for each socket. It returns after SIGTERM or SIGINT, once they have all drained."""
    team = _Team(serve, sockets)
    try:
        starting = [team.start(slot) for slot in range(len(sockets))]
        for level, line in [team.await_ready(each) for each in starting][0]:  # noqa: RUF015  Wait for all; one speaks.
            log.log(level, line)
        on_ready()
        while True:
            team.replace_dead()
    except _StopError:
        log.info("stopping once the requests in flight are done")
    finally:
        team.stop()


def is_orphan() -> bool:
    """In a worker: whether its supervisor has been killed."""
    supervisor = multiprocessing.parent_process()
    return supervisor is not None and supervisor.pid != os.getppid()


class _Team:
    def __init__(self, serve: Serve, sockets: Sequence[socket.socket]) -> None:
        self._serve, self._sockets = serve, sockets
        self._workers: dict[int, BaseProcess] = {}
        # A signal only leaves a note: an exception raised from its handler could be swallowed by whatever is running.
        self._stop_asked, note = os.pipe()
        for each in STOP_SIGNALS:
            signal.signal(each, lambda *_: os.write(note, b"."))

    def start(self, slot: int) -> Connection:
        receiver, sender = _fork.Pipe(duplex=False)
        self._workers[slot] = _fork.Process(target=self._work, args=(slot, sender), name=f"worker-{slot}")
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # Until the worker has dropped our handler.
        with sender:
            self._workers[slot].start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        return receiver

    def await_ready(self, worker: Connection) -> Lines:
        with worker:
            self._wait([worker.fileno()])
            try:
                message: str | Lines = worker.recv()
            except EOFError:
                message = "a worker died while it was starting"
        if isinstance(message, str):
            raise DeferralError(message)
        return message

    def replace_dead(self) -> None:
        self._wait([worker.sentinel for worker in self._workers.values()])
        for slot, worker in list(self._workers.items()):
            if not worker.is_alive():
                log.error("worker %s ended with status %s; starting another", worker.pid, worker.exitcode)
                try:
                    self.await_ready(self.start(slot))
                except DeferralError as error:
                    log.error("the new worker failed: %s", error)
                    self._wait([], _RETRY_SECONDS)

    def stop(self) -> None:
        for worker in self._workers.values():
            worker.terminate()
        for listener in self._sockets:
            listener.close()
        for worker in self._workers.values():
            worker.join()

    def _wait(self, descriptors: list[int], seconds: float | None = None) -> None:
        if self._stop_asked in wait([self._stop_asked, *descriptors], seconds):
            raise _StopError

    def _work(self, slot: int, supervisor: Connection) -> None:
        for each in STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        for other in set(self._sockets) - {self._sockets[slot]}:
            other.close()
        try:
            self._serve(slot, self._sockets[slot], supervisor.send)
        except DeferralError as error:
            supervisor.send(str(error))
            os._exit(1)
