"""Stands in for the learner's process. A round does what the file `round` in the store says."""

import time
from contextlib import closing

from service.learning.rounds import RoundResult
from service.ledger import Ledger
from service.monitoring.learning import answer_count
from service.scheduling.child import pipe_to_worker


def main():
    with pipe_to_worker() as worker:
        while True:
            store, _, database, _ = worker.recv()
            with (store / "rounds").open("a") as file:
                file.write(".")
            while (outcome := (store / "round").read_text()) in ("hang", ""):
                time.sleep(0.05)
            with closing(Ledger(database)) as ledger, ledger.read() as transaction:
                answers = answer_count(transaction)
            worker.send(RoundResult(outcome, f"It {outcome}.", 2000, answers=answers))
