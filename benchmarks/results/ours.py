"""Deferral's run on one set and seed: the real fit, and then its bundle in a real service."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.results.meters import RunError, machine, metered
from benchmarks.results.records import SERVED_ROWS, UNCOMBINED_ROWS, Fit, RowCosts, Served, by_c0
from benchmarks.results.serving import served
from benchmarks.results.sets import DataSet
from benchmarks.results.threshold import Predictions, threshold_costs
from model_store.bundle import Bundle
from model_store.store import Store
from training.data import Dataset
from training.data.splits import tuning_rows
from training.evaluation.fitted_rows import FitRecord, out_of_fold
from training.evaluation.pricing import bundle_rule
from training.evaluation.scoring import run_graph

_STORE, _NAME = "store", "default"


def run_ours(data: Path, spec: DataSet, seed: int, folder: Path, time_limit: float | None, cache: Path | None) -> None:
    """Does whichever of the fit and the serving the folder lacks. The bundle is kept only until it is served."""
    if Served.load(folder):
        return
    store = Store(folder / _STORE)
    if not (Fit.load(folder) and store.versions(_NAME)):
        shutil.rmtree(store.root, ignore_errors=True)
        # A peer gets the time that our fit took, so that fit must do all of its own work.
        _fit(data / spec.file, seed, store, time_limit, None if spec.peer else cache).save(folder)
    _serve(spec, store, folder).save(folder)
    shutil.rmtree(store.root)


def _fit(table: Path, seed: int, store: Store, time_limit: float | None, cache: Path | None) -> Fit:
    flags = ["--data", table.resolve(), "--seed", seed, "--store", store.root]
    flags += [] if time_limit is None else ["--time-limit", f"{time_limit:g}"]
    cold, log = cache is None or not any(cache.glob("*")), store.root.with_name("fit.log")
    with tempfile.TemporaryDirectory() as empty:
        env = os.environ | {"DEFERRAL_CACHE": str(cache or empty)}
        # This is `deferral fit`, in a form that also runs from a checkout that isn't installed.
        usage = metered([sys.executable, "-m", "training.fit", *flags], log, env)
    winner = store.open(_NAME).manifest.recipe.get("comparison") or {}
    return Fit(
        machine=machine(),
        time_limit=time_limit,
        cold_cache=cold,
        flags=winner.get("flags"),
        latency_ms=winner.get("latency_ms"),
        seconds=usage.seconds,
        megabytes=usage.megabytes,
    )


def _serve(spec: DataSet, store: Store, folder: Path) -> Served:
    fit = FitRecord.of(bundle := store.open(_NAME))
    dataset = fit.load(options := fit.options_with({}))
    if not fit.was_tested_on(dataset):
        raise RunError(f"{options.data} no longer gives the test rows of its fit; delete {folder}")

    def saved(file: str, *, combine: bool) -> tuple[Predictions, dict[float, float]]:
        model, costs = served(store, bundle, dataset, spec.c0s, combine=combine)
        RowCosts(model.rows, dataset.drawn_groups[model.rows], costs.mean(axis=0)).save(folder / file)
        return model, by_c0(spec.c0s, costs)

    model, plain = saved(UNCOMBINED_ROWS if spec.combine else SERVED_ROWS, combine=False)
    threshold = threshold_costs(dataset, _tuning(bundle, dataset, options.seed), model, spec.c0s)
    return Served(
        rows=len(model.rows),
        error=model.error(dataset),
        costs=saved(SERVED_ROWS, combine=True)[1] if spec.combine else plain,
        uncombined_costs=plain if spec.combine else None,
        threshold_costs=by_c0(spec.c0s, threshold),
    )


def _tuning(bundle: Bundle, dataset: Dataset, seed: int) -> Predictions:
    """Returns the label and confidence of the tuning rows. A cross-fitted bundle has them, so its graph needn't run."""
    if kept := out_of_fold(bundle, dataset, dataset.untested_truth()):
        rows, batches = kept[0], [kept[1]]
    else:
        rows = tuning_rows(dataset, dataset.rows("validation"), seed)
        batches = run_graph(bundle, dataset.inputs, rows, "auto")
    found = bundle_rule(bundle).assess_scores(batches)
    return Predictions(rows, found.labels, found.confidence)
