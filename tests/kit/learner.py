"""Stands in for the learner's process. A round does what the file `round` in the store says."""

import time

from service.learning.rounds import RoundResult
from service.scheduling.child import pipe_to_worker


def main():
    with pipe_to_worker() as worker:
        while True:
            store = worker.recv().store
            with (store / "rounds").open("a") as file:
                file.write(".")
            while (outcome := (store / "round").read_text()) in ("hang", ""):
                time.sleep(0.05)
            worker.send(RoundResult(outcome, f"It {outcome}.", 2000))
