"""python -m benchmarks.learning DATA.parquet: a service starts blank in front of a language model, and learns.

DATA has `text`, `label` and `expert`. A mock chat server gives the recorded answers. The service sees no label.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from pyarrow import parquet

from deferral import learn
from model_store.store import Store
from tests.kit.chat import completion
from tests.kit.peer import Peer
from tests.kit.server import Server, eventually
from training import fit

ROUND = 500
NETWORK = ["--arch", "hf:sentence-transformers/all-MiniLM-L6-v2", "--freeze"]


def run(rows, folder, c0, audit_rate):
    """Yields, for each round, the requests so far, and its own requests, calls and right answers."""
    answers = {row["text"]: row["expert"] for row in rows}
    classes = sorted({row[column] for row in rows for column in ("label", "expert")})
    store, database = ["--store", str(folder / "models")], ["--database", f"sqlite:///{folder / 'ledger.db'}"]
    fit.main(["--classes", *classes, "--input", "text", "--c0", str(c0), *NETWORK, *store])

    def respond(call):
        text = json.loads(json.loads(call.body)["messages"][-1]["content"])["text"]
        return completion(json.dumps({"label": answers[text]}))

    with Peer(respond) as llm:
        (folder / "experts.toml").write_text(f'[llm]\nkind = "llm"\nurl = "{llm.url}/v1"\nmodel = "recorded"\n')
        with Server(folder, "--experts", "experts.toml", "--keep-inputs", "consulted", *database) as service:
            service.set_policy(audit_rate=audit_rate)
            for start in range(0, len(rows), ROUND):
                part, before = rows[start : start + ROUND], len(llm.calls)
                right = sum(service.predict({"text": row["text"]})["label"] == row["label"] for row in part)
                settled = -1
                while settled < len(llm.calls):  # An audit is sent after its reply.
                    settled = len(llm.calls)
                    time.sleep(1)
                yield start + len(part), len(part), len(llm.calls) - before, right
                if start + ROUND < len(rows):
                    learn.main([*store, *database])
                    eventually(lambda: service.get("/model")["version"] == Store(store[1]).promoted("default"), 120)


def plot(rounds, path):
    served, requests, calls, _ = np.array(rounds).T
    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.stairs(100 * calls / requests, [0, *served], baseline=None, linewidth=2, label="In each round")
    axes.plot(served, 100 * calls.cumsum() / served, "o--", color="grey", markersize=4, label="Since the start")
    axes.set(xlabel="Requests served", ylabel="Sent to the LLM, audits included (%)", ylim=(0, 105), xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=130)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path, default=Path("learning.png"))
    parser.add_argument("--c0", type=float, default=0.3)
    parser.add_argument("--audit-rate", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0, help="for the order of the requests")
    flags = parser.parse_args()
    rows = [row for row in parquet.read_table(flags.data).to_pylist() if row["expert"]]
    rows, rounds = [rows[index] for index in np.random.default_rng(flags.seed).permutation(len(rows))], []
    with tempfile.TemporaryDirectory() as folder:
        for served, requests, calls, right in run(rows, Path(folder), flags.c0, flags.audit_rate):
            print(f"== {served:,} served: {calls / requests:.1%} sent, {right / requests:.1%} right", flush=True)
            rounds.append((served, requests, calls, right))
    _, _, calls, right = np.sum(rounds, axis=0) / len(rows)
    alone = np.mean([row["expert"] == row["label"] for row in rows])
    print(f"== In all: {calls:.1%} sent, {right:.1%} right. The LLM alone is right on {alone:.1%}.")
    plot(rounds, flags.plot)


if __name__ == "__main__":
    main()
