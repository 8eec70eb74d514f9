"""A process for work that mustn't hurt serving. It shares no crash, hang or hold on Python's lock with its worker."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

from model_store.errors import DeferralError

_Message = TypeVar("_Message")
_Reply = TypeVar("_Reply")


class ChildError(DeferralError):
    """The process is of no more use."""


class ChildProcess(Generic[_Message, _Reply]):
    """The worker's end. The process runs a module's `main`, which replies once to each message.

    It finds the `arguments` in `sys.argv[2:]`.
    """

    def __init__(self, module: str, variables: Mapping[str, str], *arguments: str) -> None:
        # Without that variable, its batches stay out of the served model's metrics.
        env = {name: value for name, value in os.environ.items() if name != "PROMETHEUS_MULTIPROC_DIR"}
        env |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-c", f"from {module} import main; main()", str(theirs.fileno())]
            command += arguments
            self._process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._asked_at: float | None = None

    @property
    def is_free(self) -> bool:
        return self._asked_at is None

    def send(self, message: _Message) -> None:
        """Sends a message. A process that has died is found out by the next `reply_within`."""
        self._asked_at = time.monotonic()
        try:
            self._pipe.send(message)
        except OSError:
            self.kill()

    def reply_within(self, seconds: float) -> _Reply | None:
        """Returns the reply, or None if there is none yet. Raises once it has taken that long, or if it is a text."""
        if not self._pipe.poll():
            if self._asked_at is not None and time.monotonic() > self._asked_at + seconds:
                raise ChildError(f"its process gave no reply for {seconds:,} s")
            return None
        try:
            reply: _Reply | str | None = self._pipe.recv()
        except (EOFError, OSError):
            raise ChildError("its process ended; it may have run out of memory") from None
        if isinstance(reply, str):
            raise ChildError(reply)
        self._asked_at = None
        return reply

    def kill(self) -> None:
        """Kills the process, from any thread. That also ends a `send` that is waiting."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._pipe.close()
        # At its priority, even dying can take a while.
        threading.Thread(target=self._process.wait, daemon=True).start()


@contextmanager
def pipe_to_worker() -> Iterator[Connection]:
    """Yields the child's end of the pipe. The block ends quietly when the worker has gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The worker ends it.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # The first to go when memory runs out.
    with Connection(int(sys.argv[1])) as worker, suppress(EOFError, ConnectionError):
        yield worker


def lower_priority() -> None:
    """Gives this thread, and those that it starts from now on, only the time that nothing else wants."""
    os.nice(19)
    if sys.platform == "linux":
        with suppress(OSError):  # Some sandboxes have no such class.
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
