"""The order of a fit's stages: read the data, choose a classifier unless one is named, and fit it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.manifest import FittedExpert
from model_store.rule import MAX_C0
from model_store.rule.costs import cost_matrix, in_order
from model_store.store import Store
from training.config import FitConfig
from training.data import Dataset
from training.data.experts import with_expert
from training.export.precision import lowered
from training.fitting.choosing.record import CandidateComparison, earlier_comparison
from training.fitting.choosing.search import WORTH_SAYING_SECONDS, CandidateSearch
from training.fitting.data_review import check_leaks, description
from training.fitting.fast.search import QuickestSearch
from training.fitting.fitted_model import FittedModel
from training.fitting.gain_stage import bare_gain_head
from training.fitting.loading import as_read, load_base_and_data
from training.fitting.retraining import COMPARISON, check_exports, predecessor
from training.fitting.row_division import divide_rows
from training.fitting.stages import Fitted, fit_planned, planned, with_gain
from training.networks import Network
from training.trainer.device import chosen_device

# A service holds them all in memory, at 12 bytes each.
_MOST_CONFUSIONS = 50_000_000


class Prepared(NamedTuple):
    """What a fit has once its data is read and checked. The fields are in the order that `planned` takes them in."""

    config: FitConfig
    dataset: Dataset
    expert: FittedExpert
    device: torch.device
    base: Network | None


def fit(config: FitConfig, store: Store, notify: Callable[[str], None] = print, name: str | None = None) -> FittedModel:
    """Returns the model that the config describes, and publishes nothing.

    `store` is where an expert's bundle is found, and the last one of this `name`.
    """
    if config.data is None:
        return _wrapped(config, notify)
    config, dataset, expert, device, base = prepared(config, store, notify, lambda: predecessor(store, name))
    if config.compares:
        # --fast may prefer any of the candidates, so it needs them all.
        earlier = None if config.fast else earlier_comparison(config, dataset, store, name)
        best, *others = _chosen(config, dataset, expert, device, notify, earlier)
    else:
        plan = planned(config, dataset, expert, device, base)
        best, others = Fitted("the model", plan, fit_planned(plan, notify)), []
    fitted = QuickestSearch(best, notify).run(others) if config.fast else best.model
    if (seconds := sum(map(_seconds_for_test_rows, filter(None, [fitted, fitted.slower])))) >= WORTH_SAYING_SECONDS:
        notify(f"Scoring the test rows: about {seconds:,.0f} s")
    if warning := fitted.unlike_warning():
        notify(f"Warning: {warning}")
    return fitted


def prepared(
    config: FitConfig, store: Store, notify: Callable[[str], None], last: Callable[[], Bundle | None]
) -> Prepared:
    """Reads and checks the data and any base, and gets the expert's answers. `last` gives any earlier version."""
    device = _begin(config, notify)
    network, _, dataset = load_base_and_data(config, notify, last)
    assert dataset is not None
    config = as_read(config, dataset)
    _check_costs(config, dataset.classes, notify)
    check_exports(dataset, notify, trains=not config.base)
    config = check_leaks(config, dataset, network, last)  # Before an expert is paid.
    assert config.data is not None
    dataset, expert = with_expert(dataset, config.expert, config.data, store, config.device)
    _check_team(config, dataset)
    if network and network.spec.kind != dataset.inputs.kind:
        raise DeferralError(f"{config.base} takes {network.spec.kind}s, but the data holds {dataset.inputs.kind}s")
    config.check_kind(dataset.inputs.kind)
    notify(description(dataset, (network.spec if network else dataset.inputs.default_spec()).features))
    return Prepared(config, dataset, expert, device, network)


def refit(fitted: FittedModel, config: FitConfig) -> FittedModel:
    """Returns the same classifier under a config that differs only in rule, calibration and served c0."""
    assert fitted.rows is not None
    config = config.for_data(fitted.network.spec, has_answers=True).model_copy(update={"folds": fitted.config.folds})
    rows = fitted.rows
    if not config.cross_fitted:  # Cross-fitting has chosen its own tuning rows.
        rows = replace(rows, tuning=divide_rows(config, rows.dataset)[1])
    return with_gain(replace(fitted, config=config, rows=rows), lambda _: None)


def _begin(config: FitConfig, notify: Callable[[str], None]) -> torch.device:
    device, reason = chosen_device(config.device)
    notify(f"Device: {device} ({reason}).")
    if config.c0 > MAX_C0:
        notify(f"Warning: a service's c0 is at most {MAX_C0:,}, so it will serve this bundle with that.")
    return device


def _wrapped(config: FitConfig, notify: Callable[[str], None]) -> FittedModel:
    """Returns a base as it is, with no data to learn from."""
    _begin(config, notify)
    network, classes, _ = load_base_and_data(config, notify, lambda: None)
    assert network is not None
    config = config.for_data(network.spec, has_answers=False)
    if config.precision != "fp32":
        network = lowered(network, config.precision, None, np.arange(0), config.seed)
    return FittedModel(config, classes, FittedExpert(kind="none"), network, bare_gain_head(config, network), None)


def _chosen(
    config: FitConfig,
    dataset: Dataset,
    expert: FittedExpert,
    device: torch.device,
    notify: Callable[[str], None],
    earlier: tuple[str, CandidateComparison] | None,
) -> list[Fitted]:
    """Returns the candidates that were fitted, the winner first."""
    if earlier:
        reference, record = earlier
        notify(f"The candidates were compared for {reference}, so only the winner is fitted.\n{record.table()}")
        plan = planned(record.candidate.config(config), dataset, expert, device)
        best, others = Fitted(record.winner, plan, fit_planned(plan, notify)), list[Fitted]()
    else:
        (best, *others), record = CandidateSearch(config, dataset, expert, device, notify).run()
    return [best._replace(model=replace(best.model, notes={COMPARISON: record.model_dump(mode="json")})), *others]


def _seconds_for_test_rows(fitted: FittedModel) -> float:
    assert fitted.rows is not None
    rows = fitted.rows.dataset.rows("test")
    return fitted.rows.embeddings.seconds_for(rows, exact=True) if fitted.network.has_encoder else 0


def _check_team(config: FitConfig, dataset: Dataset) -> None:
    experts, classes = len(dataset.experts), len(dataset.classes)
    if experts > 1 and not config.calibrated:
        raise DeferralError(
            f"--calibration none knows of one expert, and the data has {experts:,}. Leave the flag out, or keep one"
            " expert's column and --ignore the others"
        )
    if config.calibrated and experts * classes**2 > _MOST_CONFUSIONS:
        raise DeferralError(
            f"each expert's channel has a number for each pair of classes, and {experts:,} × {classes:,} × {classes:,}"
            f" is more than {_MOST_CONFUSIONS:,}. Merge experts into teams, or use one with --calibration none"
        )


def _check_costs(config: FitConfig, classes: Sequence[str], notify: Callable[[str], None]) -> None:
    cost_matrix(config.costs, classes)
    if config.costs == "distance":
        notify(f"A mistake costs its distance in this order: {', '.join(name[:60] for name in in_order(classes))}.")
