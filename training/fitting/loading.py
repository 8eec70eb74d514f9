"""The first stage of a fit: reading the data, and any base."""

from collections.abc import Callable, Sequence

from model_store.bundle import Bundle
from model_store.inputs import Feature
from model_store.spelling import fold, quoted
from model_store.table_format import TEXT
from training.config import SCORES, FitConfig
from training.data import Dataset, load_dataset
from training.data.classes import find_classes
from training.data.score_log import LoggedScores, score_hint, scored_classes, with_unscored
from training.data.sources import Reader
from training.input_kinds import TRAINING_KINDS, NetworkOptions
from training.networks import Network, base_network, takes_texts
from training.networks.onnx_base.classifier import OnnxClassifier
from training.options.base import is_onnx


def load_base_and_data(
    config: FitConfig, notify: Callable[[str], None], last: Callable[[], Bundle | None]
) -> tuple[Network | None, tuple[str, ...], Dataset | None]:
    """Returns any base, the classes and any data.

    They are read together, since a base says how to read the labels, and the data may name an ONNX base's features.
    """

    def load(
        classes: Sequence[str] | None, features: Sequence[Feature] | None = None, kind: str = ""
    ) -> Dataset | None:
        if config.data is None:
            return None
        dataset = load_dataset(config.data.for_kind(kind), classes=classes, features=features, predecessor=last)
        if config.base is None and not _has_text(dataset) and config.arch and takes_texts(config.arch):
            # Its cells may not look like free text, but the encoder is for nothing else.
            dataset = load_dataset(config.data.model_copy(update={"text_column": (TEXT,)}), predecessor=last)
        for notice in dataset.notices:
            notify(notice)
        return dataset

    if config.base is None:
        dataset = load(None)
        assert dataset is not None
        for hint in score_hint(dataset.inputs.default_spec().features):
            notify(hint)
        return None, dataset.classes, dataset
    if config.base == SCORES:
        return log_and_network(config, notify, last)
    if not is_onnx(config.base):
        network, classes = base_network(config.base, config.image_size)
        return network, classes, load(classes, kind=network.spec.kind)
    data = config.data
    own = OnnxClassifier(
        config.base, config, config.image_size, lambda: Reader(data.data, data).columns if data else ()
    )
    dataset = load(own.classes, own.features)
    network = own.network(dataset, notify)
    if network.spec.features and not own.features:
        names = quoted(feature.name for feature in network.spec.features)
        notify(f"The classifier gets the columns in the table's order: {names}. --base-features sets another.")
    return network, own.classes, dataset


def as_read(config: FitConfig, dataset: Dataset) -> FitConfig:
    """Returns the config with the column that proved to be the whole input, for a bundle's recipe to name."""
    assert config.data is not None
    return config.model_copy(update={"data": config.data.with_lone_text(dataset.text_column)})


def _has_text(dataset: Dataset) -> bool:
    inputs = dataset.inputs
    return inputs.kind == "text" or (inputs.kind == "row" and any(f.is_text for f in inputs.default_spec().features))


def log_and_network(
    config: FitConfig, notify: Callable[[str], None], last: Callable[[], Bundle | None]
) -> tuple[Network, tuple[str, ...], Dataset]:
    """Returns a network that reads logged scores, the classes and the log, for --base scores."""
    assert config.data is not None
    options, ignored = config.data.for_kind("score"), set(map(fold, config.data.ignore))
    # An export takes its columns from the original log, wherever that stands among the sources.
    first = min((Reader(name, options) for name in options.sources), key=lambda reader: reader.exported)
    classes = scored_classes([column for column in first.columns if fold(column) not in ignored], first.name)
    if len(classes) == 1:
        classes = with_unscored(classes[0], _labels(first, last))
    dataset = load_dataset(options, classes=classes)
    assert isinstance(dataset.inputs, LoggedScores)
    spec, notices = dataset.inputs.spec(config.base_scores)
    if unchecked := int((dataset.expert_labelled & ~dataset.exported).sum()):
        notices.append(f"--base scores trains no classifier, so the {unchecked:,} answers with no truth aren't used.")
    for notice in (*dataset.notices, *notices):
        notify(notice)
    network_options = NetworkOptions("scores", defer_logit=False, freeze=True, image_size=None, seed=config.seed)
    network = TRAINING_KINDS["score"].new_network(network_options, spec, dataset, dataset.untested_truth())
    return network, classes, dataset


def _labels(log: Reader, last: Callable[[], Bundle | None]) -> tuple[str, ...]:
    """Returns the log's classes.

    Exports alone may lack a class, and a log with little truth may have one only among its answers.
    """
    if log.exported and (bundle := last()):
        return bundle.manifest.classes
    source = log.read(None)
    labels = find_classes(source.labels)[0]
    answers = [cell for cells in source.answers.values() for cell in cells]
    return labels if len(labels) > 1 else find_classes([*source.labels, *answers])[0]
