"""A time limit for a function, which runs in a forked process so that it can be stopped whatever it is doing."""

import math
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe

from model_store.garbage_collection import collector_paused


def forked(work: Callable[[], bytes], seconds: float) -> bytes | None:
    """Returns the result of `work`, or None if it raises or crashes. Raises TimeoutError once it has had `seconds`.

    A fork needs nothing to be pickled, and whatever `work` changes stays in its own copy of this process.
    """
    if seconds <= 0:
        raise TimeoutError
    receiver, sender = Pipe(duplex=False)
    # The child must collect no garbage, since ending an onnxruntime session would wait for threads that weren't copied.
    with receiver, sender, collector_paused():
        if not (child := os.fork()):
            try:
                # So that it ends even if this process is killed, as when a notebook restarts.
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(math.ceil(seconds) + 1)
                # In the thread that forked, OpenMP would wait for helper threads that weren't copied.
                sender.send_bytes(ThreadPoolExecutor(1).submit(work).result())
            finally:
                os._exit(0)
        try:
            sender.close()
            if not receiver.poll(seconds):
                raise TimeoutError
            with suppress(EOFError, OSError):
                return receiver.recv_bytes()
            return None
        finally:
            with suppress(ProcessLookupError, ChildProcessError):  # A program may have its children reaped for it.
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
