"""Fits each data set with no modelling flags, serves it, runs its peer for as long, and prints Markdown tables.

Run it on an idle machine. The tables have every run in --output, and a run that is there isn't done again: delete its
folder to repeat it. For the peers, install benchmarks/results/peers/requirements.txt into an environment of their own.
"""

import argparse
import sys
import traceback
from itertools import product
from pathlib import Path

from benchmarks.results.ours import run_ours
from benchmarks.results.records import Fit, PeerRun, run_folder
from benchmarks.results.rivals import run_peer, version
from benchmarks.results.sets import SETS
from benchmarks.results.tables import full_table, short_table, with_table

_ROOT = Path(__file__).parents[2]
_PAGES = {
    _ROOT / "docs/explanation/results.md": ("results table", full_table),
    _ROOT / "README.md": ("results summary", short_table),
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with " + ", ".join(each.file for each in SETS.values()))
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS), help="with none, it only prints")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="for each fit (default: the fit's own)")
    parser.add_argument("--peers-python", default=sys.executable, metavar="PATH", help="of the peers' environment")
    parser.add_argument("--peer-seconds", type=float, default=60, help="the least that a peer gets (default: 60)")
    parser.add_argument("--cache", type=Path, help="keeps features between the fits of sets that have no peer")
    parser.add_argument("--output", type=Path, default=Path("results"), help="where runs are kept (default: results)")
    parser.add_argument("--write", action="store_true", help="put the tables in the README and the results page")
    given = parser.parse_args()
    if missing := [SETS[name].file for name in given.sets if not (given.data / SETS[name].file).is_file()]:
        parser.error(f"{given.data} lacks {', '.join(missing)}; --sets picks others")
    for page, (marker, _) in _PAGES.items() if given.write else ():
        try:
            with_table(page.read_text(), marker, "")
        except ValueError as error:
            parser.error(f"--write can't change {page}: {error}")
    return given


def _run(name: str, seed: int, given: argparse.Namespace) -> None:
    spec, folder = SETS[name], run_folder(given.output, name, seed)
    folder.mkdir(parents=True, exist_ok=True)
    _say(f"{name}, seed {seed}, in {folder}")
    run_ours(given.data, spec, seed, folder, given.time_limit, given.cache)
    fit, done = Fit.load(folder), PeerRun.load(folder)
    assert fit is not None
    if fit.time_limit != given.time_limit:
        _say("  Its fit had another --time-limit, and is kept. Delete the folder to repeat it.")
    seconds = max(fit.seconds, given.peer_seconds)
    if spec.peer is None or (done and done.allowed_seconds >= seconds):
        return
    if version(spec.peer, given.peers_python) is None:
        _say(f"  {spec.peer.name} is not run, since {given.peers_python} lacks it. See --peers-python.")
        return
    _say(f"  {spec.peer.name} gets {seconds:,.0f} s")
    run_peer(given.data, spec, seed, folder, given.peers_python, seconds)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    given, failed = _arguments(), []
    for seed, name in product(given.seeds, given.sets):  # So that a run that is cut short has every set.
        try:
            _run(name, seed, given)
        except Exception:  # The others may take hours, and nobody may be watching.
            traceback.print_exc()
            failed.append(f"{name} with seed {seed}")
    print(full_table(given.output))
    if failed:
        sys.exit(f"These failed{', so no page was changed' * given.write}: {', '.join(failed)}.")
    for page, (marker, table) in _PAGES.items() if given.write else ():
        page.write_text(with_table(page.read_text(), marker, table(given.output)))


if __name__ == "__main__":
    main()
