"""How well max_deferral_rate holds on real traffic: python -m benchmarks.rate_limit TABLE.parquet --model NAME

The table's test rows go through a service with 2 workers, in order. Then the traffic turns harder: as many rows again,
drawn from the half that the model is least sure of.
"""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.serving.load import held_out_rows
from model_store.rule import system_cost
from tests.kit.server import Server


def _send(server: Server, rows: pd.DataFrame) -> pd.DataFrame:
    with ThreadPoolExecutor(8) as pool:
        replies = pd.json_normalize(list(pool.map(server.predict, rows["image"])))
    return replies.assign(
        deferred=replies["decision"] == "defer",
        model_right=replies["model.label"] == rows["label"].astype(str).to_numpy(),
        expert_right=(rows["expert"] == rows["label"]).to_numpy(),
    )


def _report(title: str, replies: pd.DataFrame, rate: float) -> None:
    c0, right = replies["c0"].iloc[0], (replies["model_right"], replies["expert_right"])
    fixed = replies["gain"] > max(c0, replies["gain"].quantile(1 - rate))
    thirds = ", ".join(f"{third.mean():.3f}" for third in np.array_split(replies["deferred"].to_numpy(), 3))
    print(
        f"{title}: rate {replies['deferred'].mean():.3f} (by thirds {thirds}; {np.mean(replies['gain'] > c0):.3f} with"
        f" no limit); system cost {system_cost(replies['deferred'], *right, c0):.2f}, and"
        f" {system_cost(fixed, *right, c0):.2f} with the fixed threshold that gives that rate"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rate_limit", description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--store", type=Path, default=Path("models"))
    parser.add_argument("--model", default="default")
    parser.add_argument("--rate", type=float, default=0.1)
    parser.add_argument("--c0", type=float, default=0.05)
    arguments = parser.parse_args()
    rows = held_out_rows(arguments.table)
    flags = ("--store", arguments.store.resolve(), "--model", arguments.model, "--workers", 2, "--expert", "none")
    with tempfile.TemporaryDirectory() as folder, Server(folder, *flags) as server:
        server.set_policy(c0=arguments.c0, max_deferral_rate=arguments.rate)
        usual = _send(server, rows)
        _report("As it comes", usual, arguments.rate)
        unsure = rows[(usual["model.confidence"] < usual["model.confidence"].median()).to_numpy()]
        _report("Harder", _send(server, unsure.sample(len(rows), replace=True, random_state=0)), arguments.rate)


if __name__ == "__main__":
    main()
