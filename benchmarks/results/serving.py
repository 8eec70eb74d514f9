"""The cost of a bundle's test rows, as a real service decides them."""

import base64
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.results.threshold import Predictions, answered_test_rows
from model_store.bundle import Bundle
from model_store.inputs import KINDS
from model_store.rule import NOBODY, mistake_costs
from model_store.rule.costs import CostTable, cost_matrix
from model_store.rule.gains import choose
from model_store.store import Store
from tests.kit.server import Server
from training.data import NOT_ASKED, OUTSIDE, Dataset

_BATCH = 64
_LONGEST_WAIT_SECONDS = 300

Reply = Mapping[str, Any]


class ServedRows(NamedTuple):
    model: Predictions
    costs: NDArray[np.float64]  # [c0, row]


def served(
    store: Store,
    bundle: Bundle,
    dataset: Dataset,
    c0s: Sequence[float],
    *,
    combine: bool = False,
    costs: CostTable | None = None,
) -> ServedRows:
    """Returns what a service makes of the answered test rows, which the experts answer as they did in the table.

    Each row is sent once, at the lowest c0. Its gains, its model's label and the label that asking ends with are the
    same at any c0, so the reply also says what a higher one does. An expert who didn't answer a row is paused for it.
    """
    rows, classes = answered_test_rows(dataset), dataset.classes
    answers = dataset.answers[rows]
    if combine and (answers < 0).any():
        raise ValueError("combining needs a class from every expert on every test row")
    replies = _replies(store, bundle, dataset, rows, {"c0": min(c0s), "combine": combine, "costs": costs})
    own = np.array([classes.index(reply["model"]["label"]) for reply in replies])
    model = Predictions(rows, own, np.array([reply["model"]["confidence"] for reply in replies]))
    gains = np.array([[reply["gains"][name] for name in dataset.experts] for reply in replies])
    if combine:
        answers = np.broadcast_to([[classes.index(reply["label"])] for reply in replies], answers.shape)
    found = []
    for c0 in c0s:
        asked = choose(gains, np.full(len(dataset.experts), c0), answers != NOT_ASKED)
        given = np.where(asked == NOBODY, OUTSIDE, answers[np.arange(len(rows)), asked])
        labels = np.where(given == OUTSIDE, own, given)
        found.append(c0 * (asked != NOBODY) + mistake_costs(dataset.labels[rows], labels, cost_matrix(costs, classes)))
    return ServedRows(model, np.array(found))


def _replies(
    store: Store, bundle: Bundle, dataset: Dataset, rows: NDArray[np.intp], policy: Mapping[str, Any]
) -> list[Reply]:
    """Returns each row's decision. Only an answer that is to be combined has to pass through the service."""
    field, kind = KINDS[dataset.inputs.kind].json_field, "queue" if policy["combine"] else "none"
    raws = dataset.inputs.raw(rows)
    inputs = [{field: base64.b64encode(raw).decode() if isinstance(raw, bytes) else raw} for raw in raws]
    flags = ["--store", store.root.resolve(), "--model", bundle.reference, "--experts", "experts.toml"]
    # The service runs in another folder, where a checkout that isn't installed wouldn't be found.
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        experts = (f'[{json.dumps(name)}]\nkind = "{kind}"\n' for name in dataset.experts)
        Path(folder, "experts.toml").write_text("".join(experts))
        with Server(folder, *flags, "--max-wait-seconds", _LONGEST_WAIT_SECONDS, env={"PYTHONPATH": path}) as server:
            server.http.timeout = 2 * _LONGEST_WAIT_SECONDS
            server.set_policy(**policy)
            batches = (inputs[start : start + _BATCH] for start in range(0, len(inputs), _BATCH))
            replies = [each for batch in batches for each in server.post("/predict/batch", inputs=batch)["results"]]
            if odd := [each for each in replies if not each.get("reason", "").startswith("gain_")]:
                raise ValueError(f"{len(odd):,} rows weren't decided by their gain, such as {odd[0]}")
            return _reviewed(server, dataset, rows, replies)


def _reviewed(server: Server, dataset: Dataset, rows: NDArray[np.intp], replies: list[Reply]) -> list[Reply]:
    """Answers the queued cases from the table, and returns the decisions as they then stand."""
    answers = {
        reply["id"]: dataset.classes[dataset.answers[row, dataset.experts.index(reply["expert"]["name"])]]
        for row, reply in zip(rows, replies, strict=True)
        if reply["status"] == "pending"
    }
    for _ in answers:
        case = server.post("/reviews/claim", reviewer="table")
        server.post(f"/reviews/{case['id']}/answer", lease=case["lease"], label=answers[case["id"]])
    return [server.get(f"/decisions/{reply['id']}") if reply["id"] in answers else reply for reply in replies]
