"""The result of a check, and running checks so that a crash or a hang is only one more result."""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple

from model_store.errors import DeferralError

# A service gets 40 of them.
_STOP_SECONDS = 45


class Finding(NamedTuple):
    check: str
    result: Literal["passed", "failed", "skipped"]
    detail: str


def judged(check: str, passed: bool, detail: str) -> Finding:
    return Finding(check, "passed" if passed else "failed", detail)


def skipped(check: str, why: str) -> Finding:
    return Finding(check, "skipped", why)


def failure(check: str, error: Exception) -> Finding:
    if not isinstance(error, DeferralError):
        traceback.print_exception(error)
    return Finding(check, "failed", str(error)[-600:] or type(error).__name__)


def in_a_process(name: str, checks: Callable[[], Iterable[Finding]], deadline: float) -> Iterator[Finding]:
    """A CUDA error outlasts its cause, and a fork can't use its parent's CUDA. So this process never starts it."""
    if time.monotonic() > deadline:
        yield Finding(name, "failed", "time ran out before it could start")
        return
    fork = multiprocessing.get_context("fork")
    receiver, sender = fork.Pipe(duplex=False)
    process = fork.Process(target=_send, args=(name, checks, sender))
    with sender:
        process.start()
    try:
        while receiver.poll(max(0, deadline - time.monotonic())):
            if (finding := receiver.recv()) is None:
                return
            yield finding
        yield Finding(name, "failed", "time ran out")
    except EOFError:
        process.join()
        yield Finding(name, "failed", f"its process died with status {process.exitcode}")
    finally:
        receiver.close()
        process.terminate()
        process.join(_STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()


def _send(name: str, checks: Callable[[], Iterable[Finding]], parent: Connection) -> None:
    os.setsid()  # So that what it starts can be ended with it.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it stops its service on the way out.
    with contextlib.suppress(KeyboardInterrupt):
        try:
            for finding in checks():
                parent.send(finding)
        except Exception as error:
            parent.send(failure(name, error))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.stderr.flush()
        parent.send(None)
