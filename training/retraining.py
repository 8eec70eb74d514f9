"""What a fit checks and says when its data includes cases that a service exported."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.store import Store
from training.data import DataError, Dataset
from training.data.classes import quoted
from training.data.dataset import LEFT_OUT

# A fifth of them is held out for calibration, which needs five.
_FEWEST_TRUE_ROWS = 25


def predecessor(store: Store, name: str | None) -> Bundle | None:
    """The version that a service of this name is serving."""
    return store.open(name) if name and store.versions(name) else None


def check_exports(dataset: Dataset, notify: Callable[[str], None], *, trains: bool) -> None:
    used = dataset.exported & (dataset.splits != LEFT_OUT)
    if not used.any():
        return
    true, by_expert = (int((used & rows).sum()) for rows in (~dataset.expert_labelled, dataset.expert_labelled))
    if dataset.exported.all() and true < _FEWEST_TRUE_ROWS:
        raise DataError(
            f"the truth is known for {true:,} of the {true + by_expert:,} exported cases, and a label that is only the"
            " expert's answer can't show how often the expert or the model is right. Add the original data with"
            f" another --data, or send the truth of at least {_FEWEST_TRUE_ROWS} cases to PUT /decisions/ID/truth and"
            " export again"
        )
    use = "only train the classifier" if trains else "aren't used, since --base trains no classifier"
    notify(f"Of the exported cases, {true:,} have the truth. The {by_expert:,} labelled by the expert alone {use}.")
    absent = np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[dataset.rows("train")])
    if trains and len(absent):
        names = quoted(dataset.classes[index] for index in absent)
        notify(f"Warning: no training row is of {names}, which the model won't learn. Add the original data.")


def bias_warning(dataset: Dataset, test: NDArray[np.intp]) -> str | None:
    if not (exported := int(dataset.exported[test].sum())):
        return None
    return (
        f"{exported:,} of the {len(test):,} test rows are exported cases. Those are mostly hard ones, and aren't"
        " weighted, so these figures hold for such cases and not for your traffic as a whole."
    )
