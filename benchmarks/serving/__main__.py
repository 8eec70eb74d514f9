"""Serves the same models through Deferral and its peers, and prints Markdown tables. Run it on an idle machine."""

import argparse
import shutil
from pathlib import Path

from benchmarks.serving.against_peers import cifar10h, photos, rows, small_images, texts
from benchmarks.serving.health import health
from benchmarks.serving.plan import Plan
from benchmarks.serving.rivals import PEERS
from benchmarks.serving.stages import stages

_PARTS = {each.__name__: each for each in (small_images, rows, texts, cifar10h, photos, stages, health)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with cifar10h, census, banking77 and photos.parquet")
    parser.add_argument("--store", type=Path, default=Path("models"), help="missing bundles are fitted into it")
    parser.add_argument("--only", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--release", type=Path, help="a checkout of an earlier release, for small_images and rows")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="for each server in each round")
    parser.add_argument("--no-tuning", action="store_true", help="try only the usual batch size for each peer")
    given = parser.parse_args()
    if shutil.which("wrk") is None:
        parser.error("wrk is not on PATH")
    timing = given.rounds, given.seconds
    plan = Plan(given.data, given.store, given.device, *timing, given.peers, not given.no_tuning, given.release)
    for name in given.only:
        _PARTS[name](plan)


if __name__ == "__main__":
    main()
