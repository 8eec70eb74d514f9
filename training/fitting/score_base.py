"""The start of a fit with --base scores: the log, and a network that reads its scores."""

from collections.abc import Callable

from model_store.bundle import Bundle
from model_store.spelling import fold
from training.config import FitConfig
from training.data import Dataset, load_dataset
from training.data.classes import find_classes
from training.data.score_log import LoggedScores, scored_classes, with_unscored
from training.data.sources import Reader
from training.input_kinds import TRAINING_KINDS, Blueprint
from training.networks import Network


def log_and_network(
    config: FitConfig, notify: Callable[[str], None], last: Callable[[], Bundle | None]
) -> tuple[Network, tuple[str, ...], Dataset]:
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
    blueprint = Blueprint("scores", defer_logit=False, freeze=True, image_size=None, seed=config.seed)
    return TRAINING_KINDS["score"].new_network(blueprint, spec, dataset, dataset.untested_truth()), classes, dataset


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
