"""The order of a fit's stages: read the data, train the classifier, fit the rule, calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.manifest import FittedExpert
from model_store.rule import MAX_C0
from model_store.rule.costs import cost_matrix, in_order
from model_store.store import Store
from training.config import FitConfig
from training.data import Dataset
from training.data.experts import with_expert
from training.evaluation.representativeness import unlike_warning
from training.export.precision import Accuracies, accuracies, check_loss, lowered
from training.fitting.cross_fitting import cross_fitted, with_folds
from training.fitting.data_review import check_leaks, description
from training.fitting.fitted_model import FittedModel
from training.fitting.gain_stage import EmbeddedRows, agreeing_gain_head, bare_gain_head, fitted_gain_head
from training.fitting.loading import load_base_and_data
from training.fitting.overrides import cheaper_threshold, unchecked_scores
from training.fitting.retraining import check_exports, predecessor
from training.fitting.row_division import answers_as_labels, answers_to_tune_on, check_training_rows, divide_rows
from training.fitting.summary import channel_report
from training.fitting.weighting import weighting_note
from training.input_kinds import TRAINING_KINDS, NetworkOptions
from training.losses import LOSSES
from training.networks import Network
from training.networks.embeddings import Embeddings
from training.networks.tabular import with_table_features
from training.trainer.classifier import Objective, Trainer
from training.trainer.device import chosen_device, process_group

# A service holds them all in memory, at 12 bytes each.
_MOST_CONFUSIONS = 50_000_000


def fit(
    config: FitConfig,
    store: Store,
    notify: Callable[[str], None] = print,
    name: str | None = None,
    divided: Callable[[Dataset], Dataset] = lambda dataset: dataset,
) -> FittedModel:
    """Returns the model that the config describes, and publishes nothing.

    `store` is where an expert's bundle is found, and the last one of this `name`. `divided` may change the splits.
    """
    device, reason = chosen_device(config.device)
    notify(f"Device: {device} ({reason}).")
    if config.c0 > MAX_C0:
        notify(f"Warning: a service's c0 is at most {MAX_C0:,}, so it will serve this bundle with that.")
    network, classes, dataset = load_base_and_data(config, notify, lambda: predecessor(store, name))
    if config.data is None:
        assert network is not None
        config = config.for_kind(network.spec.kind)
        if config.precision != "fp32":
            network = lowered(network, config.precision, None, np.arange(0), config.seed)
        return FittedModel(config, classes, FittedExpert(kind="none"), network, bare_gain_head(config, network), None)

    assert dataset is not None
    dataset = divided(dataset)
    _check_costs(config, dataset.classes, notify)
    check_exports(dataset, notify, trains=not config.base)
    config = check_leaks(config, dataset, network, lambda: predecessor(store, name))  # Before an expert is paid.
    assert config.data is not None
    dataset, expert = with_expert(dataset, config.expert, config.data, store, config.device)
    _check_team(config, dataset)
    if network and network.spec.kind != dataset.inputs.kind:
        raise DeferralError(f"{config.base} takes {network.spec.kind}s, but the data holds {dataset.inputs.kind}s")
    config = config.for_kind(dataset.inputs.kind)
    spec = network.spec if network else dataset.inputs.default_spec()
    notify(description(dataset, spec.features))
    config, network = _untrained(config, dataset, network)
    trained_on, tuning = divide_rows(config, dataset)

    rows = EmbeddedRows(
        dataset, Embeddings(network, dataset, device), tuning, answered=answers_to_tune_on(config, dataset)
    )
    objective = Objective(LOSSES[config.loss_name], config.loss_cost, config.c0)
    trainer = Trainer(config, objective, config.seed, device, notify, config.run_identity())
    with process_group(device):  # Joined once, for all the folds.
        if config.cross_fitted:
            rows = cross_fitted(trainer, network, rows, trained_on, config.folds or 1)
        trainer.train(network, dataset, rows.embeddings, trained_on)
    against_fp32: dict[str, Accuracies] = {}
    if config.precision != "fp32":
        notify(f"Converting to {config.precision}…")
        network, rows, against_fp32 = _in_lower_precision(config, network, rows, trained_on)
    bare = bare_gain_head(config, network)
    return _with_gain(FittedModel(config, dataset.classes, expert, network, bare, rows, against_fp32), notify)


def refit(fitted: FittedModel, config: FitConfig) -> FittedModel:
    """Returns the same classifier under a config that differs only in rule, calibration and served c0."""
    assert fitted.rows is not None
    config = config.for_kind(fitted.network.spec.kind).model_copy(update={"folds": fitted.config.folds})
    rows = fitted.rows
    if not config.cross_fitted:  # Cross-fitting has chosen its own tuning rows.
        rows = replace(rows, tuning=divide_rows(config, rows.dataset)[1])
    return _with_gain(replace(fitted, config=config, rows=rows), lambda _: None)


def _untrained(config: FitConfig, dataset: Dataset, base: Network | None) -> tuple[FitConfig, Network]:
    """Returns the config with its folds settled, and the network to train or the base."""
    if base:
        return config, base
    check_training_rows(dataset)
    torch.manual_seed(config.seed)
    defer_logit = LOSSES[config.loss_name].has_defer_logit
    network_options = NetworkOptions(config.arch_name, defer_logit, config.freeze, config.image_size, config.seed)
    kind = TRAINING_KINDS[dataset.inputs.kind]
    network = kind.new_network(network_options, dataset.inputs.default_spec(), dataset, dataset.rows("train"))
    return with_folds(config, dataset, network), network


def _in_lower_precision(
    config: FitConfig, network: Network, rows: EmbeddedRows, trained_on: NDArray[np.intp]
) -> tuple[Network, EmbeddedRows, dict[str, Accuracies]]:
    """Converts the network to the config's precision, and measures what that loses.

    This comes before the rule and the calibration, so that they are fitted on what the served graph gives.
    """
    dataset = rows.dataset
    network = lowered(network, config.precision, dataset, np.union1d(trained_on, rows.tuning), config.seed)
    embeddings, head = Embeddings(network, dataset, torch.device("cpu")), network.head.eval()
    measured = {"validation": accuracies(head, dataset, rows.tuning, rows.embeddings, embeddings)}
    check_loss(measured["validation"], config.precision, config.max_accuracy_loss)
    if len(test := dataset.rows("test")):
        measured["test"] = accuracies(head, dataset, test, rows.embeddings, embeddings)
    return network, replace(rows, embeddings=embeddings), measured


def _with_gain(fitted: FittedModel, notify: Callable[[str], None]) -> FittedModel:
    """Fits the rule and the calibration."""
    config, network, rows = fitted.config, fitted.network, fitted.rows
    assert rows is not None
    if network.table_features and (config.calibrated or config.cross_fitted):
        network = with_table_features(network)
        rows = replace(rows, embeddings=Embeddings(network, rows.dataset, chosen_device(config.device).device))
        fitted = replace(fitted, network=network, rows=rows)
    if not len(rows.unseen):
        return replace(fitted, gain_head=bare_gain_head(config, network))
    calibrated_on = (
        (answers_as_labels(rows.dataset), rows.answered) if len(rows.answered) else (rows.dataset, rows.tuning)
    )
    if config.calibrated and (note := weighting_note(*calibrated_on)):
        notify(note)
    if len(rows.answered):
        notify("Too few answers were checked to judge the expert, so the gain is the chance of disagreeing with it.")
        return _with_overrides(replace(fitted, gain_head=agreeing_gain_head(config, network, rows)), notify)
    embeddings = rows.embeddings.of(rows.tuning)
    fitted = replace(fitted, gain_head=fitted_gain_head(config, network, rows, embeddings))
    if (calibration := fitted.gain_head.calibration) and (report := channel_report(calibration.learnt)):
        notify(report)
    input_features = embeddings[:, fitted.gain_head.for_rule].numpy()
    if fitted.tuning and (warning := unlike_warning(rows.dataset, fitted.tuning, fitted.test, input_features)):
        notify(f"Warning: {warning}")
    return _with_overrides(fitted, notify)


def _with_overrides(fitted: FittedModel, notify: Callable[[str], None]) -> FittedModel:
    if threshold := cheaper_threshold(fitted):
        notify("On the tuning rows a confidence threshold costs no more than the learnt gain, so the bundle uses it.")
    overrides = [each for each in (threshold, unchecked_scores(fitted)) if each]
    fitted.gain_head.overrides.extend(overrides)
    return replace(fitted) if overrides else fitted  # A copy forgets the scores that it has worked out.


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
