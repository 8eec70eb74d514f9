"""Serves the same bundles through Deferral and its peers, and prints Markdown tables. Run it on an idle machine."""

import argparse
import shutil
from functools import partial
from pathlib import Path

from benchmarks.serving.against_peers import photos, small_images
from benchmarks.serving.cascade import cascade
from benchmarks.serving.health import health
from benchmarks.serving.plan import Plan
from benchmarks.serving.servers import PEERS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with cifar10h.parquet and photos.parquet")
    parser.add_argument("--store", type=Path, default=Path("models"), help="missing bundles are fitted into it")
    parser.add_argument("--only", nargs="+", choices=["small", "photos", "cascade", "health"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=5, help="for each server in each round")
    parser.add_argument("--plot", type=Path, default=Path("docs/cascade.png"))
    given = parser.parse_args()
    if shutil.which("wrk") is None:
        parser.error("wrk is not on PATH")
    plan = Plan(given.data, given.store, given.device, given.rounds, given.seconds, given.peers)
    parts = {"small": small_images, "photos": photos, "cascade": partial(cascade, plot=given.plot), "health": health}
    for name in given.only or parts:
        parts[name](plan)


if __name__ == "__main__":
    main()
