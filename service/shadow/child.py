"""The worker's end of the shadow's process, which shares no crash, hang or hold on Python's lock with it."""

import os
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe

from model_store.errors import DeferralError
from service.shadow.scoring import ShadowBatch, ShadowResults, ShadowSetup

_SILENT_SECONDS = 120
_PROGRAM = "from service.shadow.scoring import main; main()"


class ChildError(DeferralError):
    """The shadow's process is of no more use."""


class Child:
    def __init__(self, setup: ShadowSetup) -> None:
        # Without that variable, its batches stay out of the served model's metrics.
        env = {name: value for name, value in os.environ.items() if name != "PROMETHEUS_MULTIPROC_DIR"}
        env |= {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
        self._pipe, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno())]
            self._process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._asked_at: float | None = None
        self.send(setup)

    @property
    def is_free(self) -> bool:
        return self._asked_at is None

    def send(self, message: ShadowSetup | ShadowBatch) -> None:
        """Sends a message. A process that has died is found out by the next `reply`."""
        self._asked_at = time.monotonic()
        try:
            self._pipe.send(message)
        except OSError:
            self.kill()

    def reply(self) -> ShadowResults | None:
        """Returns a finished batch's results, or None if there are none yet."""
        if not self._pipe.poll():
            if self._asked_at is not None and time.monotonic() > self._asked_at + _SILENT_SECONDS:
                raise ChildError(f"its process gave no reply for {_SILENT_SECONDS} s")
            return None
        try:
            reply: ShadowResults | str | None = self._pipe.recv()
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
