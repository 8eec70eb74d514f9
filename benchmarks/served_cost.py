"""python -m benchmarks.served_cost NAME: the system cost of a bundle's test rows, as a real service decides them.

It gives the mean over the name's versions, which are meant to differ in their seed alone, beside the simple rules.
"""

import argparse
import base64
import json
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from model_store.inputs import KINDS
from model_store.rule import Pricing, mistake_costs
from model_store.rule.costs import cost_matrix, read_costs
from model_store.store import Store
from tests.kit.peer import Peer
from tests.kit.server import Server
from training.evaluation.comparison import compare
from training.evaluation.pricing import bundle_rule
from training.report.row_choice import Trial, prepare

_BATCH = 256
_CONCURRENCY = _BATCH // 16  # Until a call has been timed, an expert's line takes 16 times this.
_RIVALS = ("simple_rule", "confidence_threshold", "model_alone")


def served(trial: Trial, store: Store, c0s: list[float], policy: dict[str, object]) -> list[float]:
    """Returns a service's system cost at each c0.

    The experts give the table's answers: through a URL if they are to be combined, and otherwise as the caller's.
    """
    dataset, kind, rows = trial.dataset, KINDS[trial.dataset.inputs.kind], trial.test.indices
    raws, classes = list(dataset.inputs.raw(rows)), dataset.classes
    answers = [dict(zip(dataset.experts, each, strict=True)) for each in dataset.answers[rows].tolist()]
    by_body = {kind.as_request(raw).content: each for raw, each in zip(raws, answers, strict=True)}
    inputs = [{kind.json_field: base64.b64encode(raw).decode() if isinstance(raw, bytes) else raw} for raw in raws]
    costs, found = cost_matrix(policy["costs"], classes), []
    with (
        tempfile.TemporaryDirectory() as folder,
        Peer(lambda call: (200, {"label": classes[by_body[call.body][call.path[1:]]]})) as peer,
    ):
        remote = 'kind = "url"\nurl = "{}/{}"\ntimeout_seconds = 300\nconcurrency = {}'
        tables = {
            name: remote.format(peer.url, name, _CONCURRENCY) if policy["combine"] else 'kind = "none"'
            for name in dataset.experts
        }
        Path(folder, "experts.toml").write_text("".join(f"[{json.dumps(n)}]\n{t}\n" for n, t in tables.items()))
        flags = ["--store", store.root.resolve(), "--model", trial.bundle.reference, "--experts", "experts.toml"]
        with Server(folder, *flags, "--max-wait-seconds", 300) as server:
            server.http.timeout = 600
            for c0 in c0s:
                server.set_policy(c0=c0, **policy)
                batches = (inputs[start : start + _BATCH] for start in range(0, len(inputs), _BATCH))
                replies = [each for batch in batches for each in server.post("/predict/batch", inputs=batch)["results"]]
                assert all(reply["answered_by"] != "fallback" for reply in replies)
                labels = [
                    classes.index(reply["label"]) if reply["label"] else its[reply["expert"]["name"]]
                    for reply, its in zip(replies, answers, strict=True)
                ]
                assert min(labels) >= 0, "every test row needs the answer of the expert that is asked"
                paid = np.array([reply["cost"]["consultation"] for reply in replies])
                found.append(100 * float((paid + mistake_costs(dataset.labels[rows], labels, costs)).mean()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.served_cost", description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--store", type=Store, default=Store("models"))
    parser.add_argument("--c0", type=float, nargs="+", default=[0.02, 0.05, 0.1, 0.2])
    parser.add_argument("--costs", type=read_costs)
    parser.add_argument("--combine", action="store_true")
    given = parser.parse_args()
    policy, table = {"costs": given.costs, "combine": given.combine}, defaultdict(list)
    for version in given.store.versions(given.name):
        bundle = given.store.open(f"{given.name}@{version}")
        trial = prepare(bundle, given.store, {}, None, "cpu", bundle_rule(bundle, Pricing(given.c0[0], **policy)))
        table["served"].append(served(trial, given.store, given.c0, policy))
        compared = [compare(trial.tuning, trial.test, c0, None).results for c0 in given.c0]
        for name in filter(compared[0].__contains__, ("deferral", *_RIVALS)):
            table[name].append([each[name].system_cost.value for each in compared])
    print(f"| c0 | {' | '.join(map(str, given.c0))} | Mean | Each version's mean |")
    for name, runs in table.items():
        means = " | ".join(f"{each:.2f}" for each in [*np.mean(runs, axis=0), np.mean(runs)])
        print(f"| {name} | {means} | {', '.join(f'{each:.2f}' for each in np.mean(runs, axis=1))} |")


if __name__ == "__main__":
    main()
