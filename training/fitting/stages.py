"""The stages of fitting one model to data that has been read: its classifier, its rule, its calibration."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.inputs import RowSpec
from model_store.manifest import FittedExpert, Precision
from training.config import FitConfig
from training.data import Dataset
from training.embedding.embeddings import Embeddings
from training.export.precision import lowered
from training.fitting.blending import HeadStart, blended, network_for_heads
from training.fitting.cross_fitting import cross_fitted, with_folds
from training.fitting.familiar_rows import unfamiliarity
from training.fitting.fitted_model import FittedModel
from training.fitting.gain_stage import EmbeddedRows, bare_gain_head, fitted_gain_head
from training.fitting.overrides import cheaper_threshold, unchecked_scores
from training.fitting.row_division import (
    answers_to_tune_on,
    check_training_rows,
    divide_rows,
    has_answers,
    sampled,
)
from training.fitting.summary import channel_report
from training.fitting.weighting import weighting_note
from training.input_kinds import TRAINING_KINDS, NetworkOptions
from training.losses import LOSSES
from training.networks import Network
from training.networks.network import LoadError
from training.networks.tabular import with_table_features
from training.trainer.classifier import Objective, Trainer
from training.trainer.device import process_group

# Heads hold their rows' features in memory, at four bytes each.
_MOST_FEATURES = 200_000_000


class Plan(NamedTuple):
    """A fit that is ready to train: its settled config, its untrained network, and the rows for each stage."""

    config: FitConfig
    expert: FittedExpert
    network: Network
    rows: EmbeddedRows
    trained_on: NDArray[np.intp]
    start: HeadStart | None = None


class Fitted(NamedTuple):
    """A classifier's plan, and what came of it."""

    name: str
    plan: Plan
    model: FittedModel


def planned(
    config: FitConfig, dataset: Dataset, expert: FittedExpert, device: torch.device, base: Network | None = None
) -> Plan:
    config, embeddings = settled(config, dataset, device, base)
    return plan_for(config, expert, embeddings)


def settled(
    config: FitConfig, dataset: Dataset, device: torch.device, base: Network | None
) -> tuple[FitConfig, Embeddings]:
    """Returns the config with its defaults filled in, and the untrained network's view of the rows that it may use."""
    spec = base.spec if base else dataset.inputs.default_spec()
    config = config.for_data(spec, has_answers=has_answers(dataset))
    dataset, network = sampled(dataset, config.max_rows, config.seed), base
    if network is None:
        network = _untrained(config, dataset)
        most = _MOST_FEATURES // sum(network.layout) if config.head and network.layout else None
        if most and len(dataset.rows("train")) > most:
            config = config.model_copy(update={"max_rows": most})
            dataset = sampled(dataset, most, config.seed, keeps_cases=False)
        config = with_folds(config, dataset, network)
    # What a classifier that is kept gives is all that there is to calibrate, so it is never rounded.
    return config, Embeddings(network, dataset, device, exact=base is not None)


def plan_for(config: FitConfig, expert: FittedExpert, embeddings: Embeddings) -> Plan:
    """Returns the plan for a settled config, with the network and the data set of these embeddings."""
    network, dataset = embeddings.network, embeddings.dataset
    trained_on, tuning = divide_rows(config, dataset)
    rows = EmbeddedRows(dataset, embeddings, tuning, answered=answers_to_tune_on(config, dataset))
    rows = replace(rows, embeddings=replace(embeddings, tuning=rows.unseen))
    return Plan(config, expert, network, rows, trained_on)


def fit_planned(
    plan: Plan, notify: Callable[[str], None], check_time: Callable[[], None] = lambda: None
) -> FittedModel:
    """Returns the fitted model. `check_time` is called now and then, and may raise to end the fit."""
    if (precision := plan.config.precision) == "fp32":
        return with_gain(_trained(plan, notify, check_time), notify)
    fp32 = with_gain(_trained(plan, notify, check_time), lambda _: None)
    notify(f"Converting to {precision}…")
    fitted = in_precision(plan, fp32, precision, notify)
    _check_loss(fitted)
    return fitted


def in_precision(plan: Plan, fp32: FittedModel, precision: Precision, notify: Callable[[str], None]) -> FittedModel:
    """Returns the plan's model with its backbone in a lower precision, calibrated on what that gives."""
    config, rows = fp32.config, fp32.rows
    assert rows is not None
    # Its folds' classifiers are gone, so only training again can give a cross-fitted model's rows unseen scores.
    network = plan.network if config.cross_fitted else fp32.network
    network = lowered(network, precision, rows.dataset, np.union1d(plan.trained_on, rows.tuning), config.seed)
    rows = replace(rows, embeddings=Embeddings(network, rows.dataset, torch.device("cpu")), out_of_fold=None)
    if config.cross_fitted:
        lower = _trained(plan._replace(network=network, rows=rows), lambda _: None, lambda: None)
    else:
        lower = replace(fp32, network=network, rows=rows)
    config = config.model_copy(update={"precision": precision})
    return with_gain(replace(lower, config=config, slower=fp32), notify)


def _trained(plan: Plan, notify: Callable[[str], None], check_time: Callable[[], None]) -> FittedModel:
    """Returns the model before its rule and calibration are fitted."""
    config, expert, network, rows, trained_on, start = plan
    dataset, device = rows.dataset, rows.embeddings.device
    if config.max_rows:
        notify(f"The classifier learns from a sample: {len(trained_on):,} rows.")
    if config.head:
        network, rows = blended(config, network, rows, trained_on, notify, check_time, start)
    else:
        objective = Objective(LOSSES[config.loss_name], config.loss_cost, config.c0)
        trainer = Trainer(config, objective, config.seed, device, notify, config.run_identity(), check_time)
        with process_group(device):  # Joined once, for all the folds.
            if config.cross_fitted:
                rows = cross_fitted(trainer, network, rows, trained_on, config.folds or 1)
                network = replace(network, head=deepcopy(network.head))  # The plan may be trained again.
            trainer.train(network, dataset, rows.embeddings, trained_on)
    return FittedModel(config, dataset.classes, expert, network, bare_gain_head(config, network), rows)


def _untrained(config: FitConfig, dataset: Dataset) -> Network:
    check_training_rows(dataset)
    torch.manual_seed(config.seed)
    defer_logit, frozen = LOSSES[config.loss_name].has_defer_logit, config.freeze or bool(config.head)
    options = NetworkOptions(config.arch_name, defer_logit, frozen, config.image_size, config.seed)
    kind, network = TRAINING_KINDS[dataset.inputs.kind], None
    if config.arch_name:
        try:
            network = kind.new_network(options, dataset.inputs.default_spec(), dataset, dataset.rows("train"))
        except LoadError as error:
            spec = dataset.inputs.default_spec()
            advised = TRAINING_KINDS["text"] if isinstance(spec, RowSpec) and not spec.fields else kind
            raise LoadError(f"{str(error).rstrip('.')}. {advised.offline_flags} needs no download") from error
    return network if network and not config.head else network_for_heads(config, dataset, network)


def _check_loss(fitted: FittedModel) -> None:
    validation, config = fitted.against_slower("validation"), fitted.config
    assert validation is not None
    if validation.lost > config.max_accuracy_loss:
        raise DeferralError(
            f"{config.precision} loses {validation.lost:.2f} points of accuracy on {validation.rows:,} validation rows"
            f" ({validation.slower:.2f}% to {validation.quicker:.2f}%), and --max-accuracy-loss is"
            f" {config.max_accuracy_loss:g}, so nothing was published. Raise it, or use --precision fp32"
        )


def with_gain(fitted: FittedModel, notify: Callable[[str], None]) -> FittedModel:
    """Fits the rule and the calibration."""
    config, network, rows = fitted.config, fitted.network, fitted.rows
    assert rows is not None
    if network.table_features and (config.calibrated or config.cross_fitted):
        network = with_table_features(network)
        rows = replace(rows, embeddings=replace(rows.embeddings, network=network))
        fitted = replace(fitted, network=network, rows=rows)
    if not len(rows.unseen):
        return replace(fitted, gain_head=bare_gain_head(config, network))
    gain_rows = rows.for_gain()
    if config.calibrated and (note := weighting_note(gain_rows.dataset, gain_rows.tuning)):
        notify(note)
    embeddings = rows.embeddings.of(gain_rows.tuning)
    fitted = replace(fitted, gain_head=fitted_gain_head(config, network, gain_rows, embeddings))
    fitted.gain_head.unfamiliarity = unfamiliarity(config, network, rows)
    if len(rows.answered):
        notify("Too few answers were checked to judge the expert, so the gain is the chance of disagreeing with it.")
        return _with_overrides(fitted, notify)
    if (calibration := fitted.gain_head.calibration) and (report := channel_report(calibration.learnt)):
        notify(report)
    return _with_overrides(fitted, notify)


def _with_overrides(fitted: FittedModel, notify: Callable[[str], None]) -> FittedModel:
    if threshold := cheaper_threshold(fitted):
        notify("On the tuning rows a confidence threshold costs no more than the learnt gain, so the bundle uses it.")
    overrides = [each for each in (threshold, unchecked_scores(fitted)) if each]
    fitted.gain_head.overrides.extend(overrides)
    return replace(fitted) if overrides else fitted  # A copy forgets the scores that it has worked out.
