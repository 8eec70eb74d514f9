"""How long an erasure keeps other writers waiting on SQLite, and what overwriting deleted rows costs a decision.

python -m benchmarks.erasure [--decisions N]
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from model_store.inputs import KINDS, Input
from service.ledger import Ledger, Leftovers, decisions, inputs, retention
from service.ledger.schema import prepare
from tests.kit.decisions import answered_by_model

_TEXT = Input(KINDS["text"], "My card hasn't arrived. " * 40)


def decide(ledger: Ledger, count: int, first: int = 0) -> float:
    """Records decisions, of which one in ten keeps its input, and returns the seconds that it took."""
    started = time.perf_counter()
    with ledger.write() as transaction:
        made = [answered_by_model(transaction.now, reference=f"{n % 1000}/{n}") for n in range(first, first + count)]
        decisions.insert(transaction, made)
        inputs.insert(transaction, {each.id: _TEXT for each in made[::10]})
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    count = parser.parse_args().decisions
    with tempfile.TemporaryDirectory() as folder, closing(Ledger(f"sqlite:///{folder}/ledger.db")) as ledger:
        prepare(ledger)
        for first in range(0, count, 10_000):
            decide(ledger, min(10_000, count - first), first)
        seconds: dict[str, list[float]] = {"OFF": [], "ON": []}
        for setting in [*seconds] * 20:
            with ledger.read() as transaction:  # One thread always gets the same connection.
                transaction.connection.exec_driver_sql(f"PRAGMA secure_delete = {setting}")
            seconds[setting] += [decide(ledger, 32) for _ in range(25)]
        for setting, each in seconds.items():
            print(f"secure_delete {setting}: {1000 * statistics.median(each):.2f} ms to commit 32 decisions")

        megabytes, started = Path(folder, "ledger.db").stat().st_size / 1e6, time.perf_counter()
        with ledger.read() as transaction:
            ids = retention.matching(transaction, retention.ErasureSelection(None, None, "7/"))
        with ledger.write() as transaction:
            retention.erase(transaction, ids)
            ledger.note_leftovers(transaction, Leftovers.ANYWHERE)
        erased = time.perf_counter()
        ledger.rewrite_file()
        ledger.empty_wal()
        print(f"{erased - started:.2f} s to find and erase {len(ids):,} decisions")
        print(f"{time.perf_counter() - erased:.2f} s to rewrite {megabytes:,.0f} MB")


if __name__ == "__main__":
    main()
