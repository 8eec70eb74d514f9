"""The parent process: it holds the listening sockets, starts a worker on each, and replaces one that dies.

Workers are forked after the imports and before any model is loaded, so they start quickly and share memory.

uvicorn's supervisor spawns its workers instead, so they couldn't share the memory that limits an expert's concurrency.
It and gunicorn both exit when a replacement can't start, and neither passes on why a worker failed to start.
gunicorn also needs a writable temporary folder, drops requests on SIGINT, and is ready before its workers are.
"""

import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from model_store.errors import DeferralError

log = logging.getLogger(__name__)

LogLines = list[tuple[int, str]]
ReportReady = Callable[[LogLines], None]
# Takes a worker's number and its socket, and calls back with a few lines for the log once it is ready.
Serve = Callable[[int, socket.socket, ReportReady], None]

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_RETRY_SECONDS = 1
_BACKLOG = 2048
_fork = multiprocessing.get_context("fork")


class _StopError(Exception):
    """The supervisor has had SIGTERM or SIGINT."""


def listen(host: str, port: int, workers: int) -> list[socket.socket]:
    """Returns a listening socket for each worker."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # Alone at first: a shared port would silently join another service that already listens there.
        first = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        if workers == 1 or sys.platform != "linux":
            return [first] * workers
        # On one socket, the worker that wakes first takes a whole burst of connections, and keeps them.
        # With a socket each, Linux spreads them evenly.
        port = first.getsockname()[1]
        first.close()
        return [
            socket.create_server((host, port), family=family, backlog=_BACKLOG, reuse_port=True) for _ in range(workers)
        ]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
        raise DeferralError(f"can't listen on {host} port {port}: {cause}") from error


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def supervise(serve: Serve, sockets: Sequence[socket.socket]) -> None:
    """Runs a worker on each socket, and returns after SIGTERM or SIGINT, once they have all drained."""
    pool = _WorkerPool(serve, sockets)
    try:
        starting = [pool.start(slot) for slot in range(len(sockets))]
        reports = [pool.await_ready(each) for each in starting]
        for level, line in reports[0]:  # They all say the same.
            log.log(level, line)
        log.info("ready on %s", url_of(sockets[0]))
        while True:
            pool.replace_dead()
    except _StopError:
        log.info("stopping once the requests in flight are done")
    finally:
        pool.stop()


def is_orphan() -> bool:
    """Returns whether this worker's supervisor has been killed."""
    supervisor = multiprocessing.parent_process()
    return supervisor is not None and supervisor.pid != os.getppid()


class _WorkerPool:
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

    def await_ready(self, worker: Connection) -> LogLines:
        with worker:
            self._wait([worker.fileno()])
            try:
                message: str | LogLines = worker.recv()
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
