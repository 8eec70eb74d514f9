"""What fitted candidates are compared by, which of them wins, and the table that shows it. No test row has a part."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE
from model_store.runtime import Runtime
from training.data import encoded_batches
from training.data.splits import random_rows
from training.evaluation.scoring import Scored
from training.export.onnx_file import export_network
from training.fitting.fitted_model import FittedModel
from training.fitting.overrides import USUAL_C0S

# A cost within this share of the lowest is a tie.
_TIE = 0.02
# One time must be this many times another to count as slower, or noise would decide, and a seed wouldn't.
_SLOWER, _LEAST_MS = 1.5, 0.5
_INPUTS_TIMED, _TIMING_SECONDS = 30, 1.0


class Figures(NamedTuple):
    error: float  # In percent.
    system_cost: float  # Per 100 inputs.
    latency_ms: float


def prices(c0: float) -> list[float]:
    """Returns the c0s that a system cost is averaged over, since a service can change its own."""
    return sorted({c0, *USUAL_C0S})


def tuning_rows(fitted: FittedModel) -> Scored:
    """Returns the rows that the gain was fitted on, each scored by a classifier that didn't train on it."""
    assert fitted.rows is not None
    rows = replace(fitted, rows=fitted.rows.for_gain()).tuning
    assert rows is not None
    return rows


def on_shared_rows(scored: Sequence[Scored]) -> list[Scored]:
    shared = reduce(np.intersect1d, (each.indices for each in scored))
    return [each.where(np.isin(each.indices, shared)) for each in scored]


def figures(rows: Scored, c0: float, latency_ms: float) -> Figures:
    return Figures(100 * float(1 - rows.model_right.mean()), 100 * float(row_costs(rows, c0).mean()), latency_ms)


def row_costs(rows: Scored, c0: float) -> NDArray[np.float64]:
    """Returns each row's system cost, as a mean over the `prices`."""

    def at(price: float) -> NDArray[np.float64]:
        costs = rows.by_rule(price).costs
        # A lone expert's missing answer costs what the calibration expects. A team's are estimated already.
        return np.where(np.isnan(costs), price + 1 - rows.assessment.expert_accuracy[:, 0], costs)

    return np.asarray(np.mean(list(map(at, prices(c0))), axis=0))


def winner(found: Sequence[Figures], max_latency_ms: float | None = None) -> int | None:
    """Returns the place of the cheapest that is quick enough, or of a clearly quicker one that ties with it."""
    allowed = [each for each in found if max_latency_ms is None or each.latency_ms <= max_latency_ms]
    if not allowed:
        return None
    lowest = min(each.system_cost for each in allowed)
    tied = [each for each in allowed if each.system_cost <= lowest + _TIE * abs(lowest)]
    slowest = _SLOWER * max(_LEAST_MS, min(each.latency_ms for each in tied))
    return found.index(min((each for each in tied if each.latency_ms <= slowest), key=lambda each: each.system_cost))


def better_together(one: Scored, other: Scored) -> bool:
    """Returns whether following the surer of two classifiers makes clearly fewer mistakes than either does."""
    one, other = on_shared_rows([one, other])
    surer_right = np.where(one.confidence >= other.confidence, one.model_right, other.model_right)
    return bool((~surer_right).sum() < (1 - _TIE) * min((~each.model_right).sum() for each in (one, other)))


def latency_ms(fitted: FittedModel, rows: Scored, threads: int = 0) -> float:
    """Returns the median time that the exported graph takes for one input, on the device that a service would use."""
    assert fitted.rows is not None
    with tempfile.TemporaryDirectory() as folder:
        export_network(fitted.network, fitted.gain_head, path := Path(folder, MODEL_FILE))
        runtime = Runtime(path, "cpu" if fitted.config.device == "cpu" else "auto", threads, max_batch=1)
    sample = random_rows(rows.indices, _INPUTS_TIMED)
    inputs, seconds = list(encoded_batches(fitted.rows.dataset.inputs, fitted.network.spec, sample, 1)), list[float]()
    runtime.score(inputs[0])
    while inputs and sum(seconds) < _TIMING_SECONDS:
        started = time.perf_counter()
        runtime.score(inputs.pop())
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)
