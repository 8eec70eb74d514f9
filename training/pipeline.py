"""From a config to a fitted model: read the data, train the classifier, fit the rule, calibrate."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.inputs import Feature, RowSpec
from model_store.manifest import FittedExpert
from model_store.store import Store
from training.answered_rows import unlike_warning
from training.calibration import Calibration
from training.config import FitConfig
from training.data import Dataset, encoded_array, load_dataset
from training.data.classes import quoted
from training.decider import Decider
from training.device import torch_device
from training.embeddings import Embeddings
from training.expert_accuracy import with_gaps_estimated
from training.expert_choice import with_expert
from training.fitted import Fitted, Rows
from training.losses import LOSSES
from training.networks import Network, base_network, new_network
from training.networks.own.classifier import OwnClassifier
from training.networks.own.options import is_onnx
from training.networks.tabular import row_network
from training.precision.lowering import Accuracies, accuracies, check_loss, lowered
from training.retraining import check_exports, predecessor
from training.row_division import divide_rows
from training.rules import RULES
from training.sample import Sample
from training.trainer.classifier import train_classifier

# These rows are held in memory, and more would add little to a feature's scale.
_MOST_SCALING_ROWS = 10_000


def fit(config: FitConfig, store: Store, notify: Callable[[str], None] = print, name: str | None = None) -> Fitted:
    """Publishes nothing. `store` is where an expert's bundle is found, and the last one of this `name`."""
    device = torch_device(config.device)
    network, classes, dataset = _base_and_data(config, notify, lambda: predecessor(store, name))
    if config.data is None:
        assert network is not None
        if network.spec.kind == "row":
            config = config.for_rows()
        if config.precision != "fp32":
            network = lowered(config, network, None, np.arange(0))
        return Fitted(config, classes, FittedExpert(kind="none"), network, _decider(config, network), None)

    assert dataset is not None
    check_exports(dataset, notify, trains=not config.base)
    dataset, expert = with_expert(dataset, config.expert, config.data, store, config.device)
    if network and network.spec.kind != dataset.inputs.kind:
        raise DeferralError(f"{config.base} takes {network.spec.kind}s, but the data holds {dataset.inputs.kind}s")
    if dataset.inputs.kind == "row":
        config = config.for_rows()
    trained_on, tuning = divide_rows(config, dataset)

    network = network or _new_network(config, dataset, trained_on)
    rows = Rows(dataset, Embeddings(network, dataset, device), tuning)
    expert_right = with_gaps_estimated(dataset.labels, dataset.expert_right, trained_on, len(dataset.classes))
    train_classifier(config, network, dataset, rows.embeddings, trained_on, expert_right, device, notify)
    against_fp32: dict[str, Accuracies] = {}
    if config.precision != "fp32":
        notify(f"Converting to {config.precision}…")
        network, rows, against_fp32 = _lower(config, network, rows, trained_on)
    decider = _decider(config, network)
    _fit_decider(config, decider, rows, trained_on, notify)
    return Fitted(config, dataset.classes, expert, network, decider, rows, against_fp32)


def refit(fitted: Fitted, config: FitConfig) -> Fitted:
    """The same classifier under `config`, which may differ from its own only in rule, calibration and served c0."""
    assert fitted.rows is not None
    if fitted.network.spec.kind == "row":
        config = config.for_rows()
    trained_on, tuning = divide_rows(config, fitted.rows.dataset)
    rows, decider = replace(fitted.rows, tuning=tuning), _decider(config, fitted.network)
    _fit_decider(config, decider, rows, trained_on, lambda _: None)
    return replace(fitted, config=config, decider=decider, rows=rows)


def _base_and_data(
    config: FitConfig, notify: Callable[[str], None], last: Callable[[], Bundle | None]
) -> tuple[Network | None, tuple[str, ...], Dataset | None]:
    """A base says how to read the data's labels, and the data may name the features of an ONNX base."""

    def load(classes: Sequence[str] | None, features: Sequence[Feature] | None = None) -> Dataset | None:
        if config.data is None:
            return None
        dataset = load_dataset(config.data, classes=classes, features=features, predecessor=last)
        for notice in dataset.notices:
            notify(notice)
        return dataset

    if config.base is None:
        dataset = load(None)
        assert dataset is not None
        return None, dataset.classes, dataset
    if not is_onnx(config.base):
        network, classes = base_network(config.base, config.image_size)
        return network, classes, load(classes)
    own = OwnClassifier(config.base, config, config.image_size)
    dataset = load(own.classes, own.features)
    network = own.network(dataset.inputs.default_spec() if dataset else None)
    if isinstance(network.spec, RowSpec) and not own.features:
        names = quoted(feature.name for feature in network.spec.features)
        notify(f"The classifier gets the columns in the table's order: {names}. --base-features sets another.")
    return network, own.classes, dataset


def _new_network(config: FitConfig, dataset: Dataset, trained_on: NDArray[np.intp]) -> Network:
    torch.manual_seed(config.seed)
    data_spec, defer_logit = dataset.inputs.default_spec(), LOSSES[config.loss_name].has_defer_logit
    if isinstance(data_spec, RowSpec):
        chosen = np.sort(np.random.default_rng(config.seed).permutation(trained_on)[:_MOST_SCALING_ROWS])
        sample = encoded_array(dataset.inputs, data_spec)[chosen]
        return row_network(config.arch_name, data_spec, sample, len(dataset.classes), defer_logit=defer_logit)
    return new_network(
        config.arch_name,
        data_spec,
        len(dataset.classes),
        defer_logit=defer_logit,
        freeze=config.freeze,
        image_size=config.image_size,
    )


def _lower(
    config: FitConfig, network: Network, rows: Rows, trained_on: NDArray[np.intp]
) -> tuple[Network, Rows, dict[str, Accuracies]]:
    """Comes before the rule and the calibration, so that they are fitted on what the served graph gives."""
    dataset = rows.dataset
    network = lowered(config, network, dataset, np.union1d(trained_on, rows.tuning))
    embeddings, head = Embeddings(network, dataset, torch.device("cpu")), network.head.eval()
    measured = {"validation": accuracies(head, dataset, rows.tuning, rows.embeddings, embeddings)}
    check_loss(config, measured["validation"])
    if len(test := dataset.rows("test")):
        measured["test"] = accuracies(head, dataset, test, rows.embeddings, embeddings)
    return network, replace(rows, embeddings=embeddings), measured


def _decider(config: FitConfig, network: Network) -> Decider:
    loss = LOSSES[config.loss_name]
    return Decider(
        network.head, loss, config.loss_cost, RULES[config.rule_name](config.c0, loss.has_defer_logit)
    ).eval()


@torch.no_grad()
def _fit_decider(
    config: FitConfig, decider: Decider, rows: Rows, trained_on: NDArray[np.intp], notify: Callable[[str], None]
) -> None:
    if not len(rows.tuning):
        return
    labels, expert_right = rows.dataset.labels, rows.dataset.expert_right
    truth = torch.from_numpy(labels[rows.tuning]), torch.from_numpy(expert_right[rows.tuning])
    sample = Sample(rows.embeddings.of(rows.tuning), *truth, config.seed)
    read_out = decider.read_out(sample.embeddings)
    if warning := unlike_warning(rows.dataset, sample, read_out):
        notify(warning)
    raw = decider.rule.fit(sample, read_out)
    if config.calibrated:
        decider.calibration = Calibration(
            sample, raw, labels[trained_on], expert_right[trained_on], decider.rule.has_own_score
        )
