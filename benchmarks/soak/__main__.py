"""Mixed traffic through faults, and then a reconciliation: python -m benchmarks.soak --requests 1000000

It starts everything that it needs, and exits with 1 on any difference. docs/explanation/load.md has the method.
"""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.soak import scenario
from benchmarks.soak.reconcile import Reconciliation
from benchmarks.soak.run import CLIENTS, REPLICAS, WORKERS, Run, soak
from tests.kit.postgresql import Postgresql

_REQUESTS_A_FAULT, _FEWEST_FAULTS = 15_000, 6


def report(run: Run, found: Reconciliation) -> int:
    """Returns the exit status."""
    books, sums, counts = run.books, found.sums, found.counts
    charged = ", ".join(f"{name} {sums['experts', name, 'consultations']:,}" for name in scenario.EXPERTS)
    its_own = sum(money for (expert, _), money in books.mock_bills.items() if expert == scenario.LLM)
    ours = sums["experts", scenario.LLM, "spent"]
    rows = {
        "Requests answered": f"{books.requests:,} in {run.seconds:,.0f} s",
        "Besides those": f"{books.events['unavailable']:,} got 503, and {books.events['lost']:,} lost their connection",
        "Faults": "; ".join(f"{name}: {count}" for name, count in books.faults.items()) or "none",
        "Decisions": f"{sums['requests',]:,}: {sums['deferred',]:,} deferred, {sums['held_back',]:,} held back by a"
        f" cap, {counts['chains']:,} passed to a second expert, and {books.has_truth.count(True):,} given their truth",
        "Recorded, with no key and no reply": f"{counts['unacknowledged']:,}",
        "Keys sent twice on purpose": f"{books.events['repeated']:,}",
        "Consultations charged": f"{charged}; the bill is {sums['money', 'spent']:,.2f}",
        "Calls to the mocks": f"{counts['calls']:,}: they billed {counts['paid calls']:,}, of which"
        f" {counts['repeated calls']:,} were repeated after a fault. We billed {counts['unconfirmed calls']:,} at an"
        " estimate.",
        "The language model's bill": f"{its_own:,.2f} by its own count, and {ours:,.2f} by ours, under a cap of"
        f" {books.llm_cap:,.2f}",
        "Times that a cap was found exactly full": ", ".join(f"{name} {n}" for name, n in books.full_caps.items()),
        "Differences": f"{found.differences.counts.total():,}",
    }
    print(f"| {REPLICAS} replicas of {WORKERS} workers, {CLIENTS} clients | {run.database.partition(':')[0]} |")
    print("|---|---|", *(f"| {name} | {value} |" for name, value in rows.items()), sep="\n")
    for line in found.differences.lines():
        print(line)
    return 1 if found.differences.counts else 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="at least this many (default: 100000)")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--faults", type=int, help=f"default: one for each {_REQUESTS_A_FAULT:,} requests")
    flags = parser.parse_args()
    faults = max(_FEWEST_FAULTS, flags.requests // _REQUESTS_A_FAULT) if flags.faults is None else flags.faults
    if flags.requests < 1 or faults < 0:
        parser.error("--requests must be above 0, and --faults can't be below it")
    folder, status = Path(tempfile.mkdtemp(prefix="deferral-soak-")), 1
    with Postgresql(fsync=True) if flags.database == "postgresql" else contextlib.nullcontext() as postgresql:
        try:
            run = soak(folder, postgresql, flags.requests, faults)
            status = report(run, Reconciliation(run))
        finally:
            if status == 0:
                shutil.rmtree(folder)
            else:
                if postgresql:
                    (folder / "postgresql.log").write_text(postgresql.log)
                print(f"The logs are in {folder}", file=sys.stderr)
    sys.exit(status)


if __name__ == "__main__":
    main()
