"""Keeps the worker processes running: starts them, replaces one that dies, and stops them together.

Workers are forked after the imports and before any model is loaded, so they start quickly and share that memory.
uvicorn's own supervisor imports everything again in each, and can't pass on why one failed to start.
"""

import logging
import multiprocessing
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NoReturn

from model_store.errors import DeferralError

log = logging.getLogger(__name__)

# It serves on the socket, and calls back with a few lines for the log once it is ready.
Serve = Callable[[socket.socket, Callable[[list[tuple[int, str]]], None]], None]

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_RETRY_SECONDS = 1
_fork = multiprocessing.get_context("fork")


class _Stop(BaseException):
    """Not an Exception, so that nothing on the way catches it."""


def supervise(serve: Serve, sockets: Sequence[socket.socket], on_ready: Callable[[], None]) -> None:
    """One worker for each socket. It returns after SIGTERM or SIGINT, once they have all drained."""
    workers: dict[int, BaseProcess] = {}
    for each in _STOP_SIGNALS:
        signal.signal(each, _stop)
    try:
        reports = [_start(serve, sockets, slot, workers) for slot in range(len(sockets))]
        for level, line in [report() for report in reports][0]:  # noqa: RUF015  All must be ready; one speaks.
            log.log(level, line)
        on_ready()
        while True:
            _replace_dead(serve, sockets, workers)
    except _Stop:
        log.info("stopping once the requests in flight are done")
    finally:
        for worker in workers.values():
            worker.terminate()
        for listener in sockets:
            listener.close()
        for worker in workers.values():
            worker.join()


def _stop(_signal: int, _frame: object) -> NoReturn:
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    raise _Stop


def _start(
    serve: Serve, sockets: Sequence[socket.socket], slot: int, workers: dict[int, BaseProcess]
) -> Callable[[], list[tuple[int, str]]]:
    """Returns a call that waits until the worker is ready, or raises its reason for failing."""
    receiver, sender = _fork.Pipe(duplex=False)

    def run() -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        for other in set(sockets) - {sockets[slot]}:
            other.close()
        try:
            serve(sockets[slot], sender.send)
        except DeferralError as error:
            sender.send(str(error))
            os._exit(1)

    def report() -> list[tuple[int, str]]:
        with receiver:
            try:
                message: str | list[tuple[int, str]] = receiver.recv()
            except EOFError:
                message = "a worker died while it was starting"
        if isinstance(message, str):
            raise DeferralError(message)
        return message

    process = _fork.Process(target=run, name=f"worker-{slot}")
    process.start()
    workers[slot] = process
    sender.close()
    return report


def _replace_dead(serve: Serve, sockets: Sequence[socket.socket], workers: dict[int, BaseProcess]) -> None:
    wait([worker.sentinel for worker in workers.values()])
    for slot in range(len(sockets)):
        if not workers[slot].is_alive():
            log.error("worker %s ended with status %s; starting another", workers[slot].pid, workers[slot].exitcode)
            try:
                _start(serve, sockets, slot, workers)()
            except DeferralError as error:
                log.error("the new worker failed: %s", error)
                time.sleep(_RETRY_SECONDS)
