"""A peer's run on one set and seed: it learns from our rows, in its own environment, and gets a tuned threshold.

A peer's script is given a folder, its seconds and a seed. The folder has `train`, `validation` and `test.parquet`.
Each has the inputs, `row` and `group`, and the first two have a class's index as `label`. The script writes
`predictions.npz`, with `tuning_rows` and their held-out probabilities as `tuning`, the probabilities for `test`, and
its `seconds` and `settings`.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from benchmarks.results.meters import machine, metered
from benchmarks.results.records import PEER_ROWS, PeerRun, RowCosts, by_c0
from benchmarks.results.sets import DataSet, Peer
from benchmarks.results.threshold import Predictions, answered_test_rows, threshold_costs
from training.data import DataOptions, Dataset, load_dataset


def version(peer: Peer, python: str) -> str | None:
    """Returns the peer's version in that Python's environment, or None if it isn't there."""
    if shutil.which(python) is None:
        return None
    code = f"from importlib.metadata import version; print(version({peer.package!r}))"
    return subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.strip() or None


def run_peer(data: Path, spec: DataSet, seed: int, folder: Path, python: str, seconds: float) -> None:
    assert spec.peer is not None
    dataset = load_dataset(DataOptions(data=str(data / spec.file), seed=seed))
    rows = answered_test_rows(dataset)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        for split in ("train", "validation"):
            parquet.write_table(_table(dataset, dataset.rows(split)), work / f"{split}.parquet")
        parquet.write_table(_table(dataset, rows).drop_columns("label"), work / "test.parquet")
        usage = metered([python, spec.peer.script, work, seconds, seed], folder / "peer.log")
        with np.load(work / "predictions.npz") as file:
            found = dict(file)
    tuning, test = _predictions(found["tuning_rows"], found["tuning"]), _predictions(rows, found["test"])
    costs = threshold_costs(dataset, tuning, test, spec.c0s)
    RowCosts(rows, dataset.drawn_groups[rows], costs.mean(axis=0)).save(folder / PEER_ROWS)
    PeerRun(
        machine=machine(),
        allowed_seconds=seconds,
        seconds=round(float(found["seconds"]), 1),
        megabytes=usage.megabytes,
        settings=f"{spec.peer.name} {version(spec.peer, python)}, {found['settings']}",
        error=test.error(dataset),
        costs=by_c0(spec.c0s, costs),
    ).save(folder)


def _table(dataset: Dataset, rows: NDArray[np.intp]) -> pa.Table:
    inputs = [{"text": raw} if isinstance(raw, str) else dict(raw) for raw in dataset.inputs.raw(rows)]
    table = pa.Table.from_pylist(inputs)
    for name, values in {"row": rows, "group": dataset.drawn_groups[rows], "label": dataset.labels[rows]}.items():
        table = table.append_column(name, pa.array(values))
    return table


def _predictions(rows: NDArray[np.intp], probabilities: NDArray[np.floating]) -> Predictions:
    return Predictions(rows, probabilities.argmax(axis=1), probabilities.max(axis=1))
