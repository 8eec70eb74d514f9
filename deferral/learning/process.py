"""The process behind `serve --learn`, which runs a round whenever its worker asks for one."""

import os
import sys
import tempfile
import threading
import time
from contextlib import redirect_stderr
from pathlib import Path

from model_store.files import draft_folder
from model_store.garbage_collection import collector_paused
from service.scheduling.child import lower_priority, pipe_to_worker

_ERASURE_CHECK_SECONDS = 10


def main() -> None:
    # Warnings and progress bars wouldn't be in the log's format. The worker logs how each round ends.
    with (
        pipe_to_worker() as worker,
        draft_folder() as folder,
        Path(os.devnull).open("w") as nowhere,
        redirect_stderr(nowhere),
    ):
        lower_priority()  # Before any library starts its threads.
        threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
        tempfile.tempdir = str(folder)  # So that a kill leaves neither cases nor a graph behind.
        try:
            with collector_paused():
                from deferral.learning.rounds import Rounds
        except ImportError as error:
            return worker.send(f"{error}; in Deferral's folder, run `pip install '.[train]'`")
        rounds = Rounds()
        rounds.prepare(*sys.argv[2:])
        while True:
            while not worker.poll(_ERASURE_CHECK_SECONDS):
                rounds.forget_erased()
            worker.send(rounds.run(worker.recv()))


def _exit_with(worker: int) -> None:
    """Ends this process if the worker is killed. In a round, it wouldn't see the pipe close."""
    while os.getppid() == worker:
        time.sleep(0.5)
    os._exit(1)
