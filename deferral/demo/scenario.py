"""The demo's case: a small model reads crooked digits, beside two simulated reviewers of unequal skill and price."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image
from pyarrow import parquet
from sklearn.datasets import load_digits

from model_store.rule import Pricing
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.evaluation.comparison import StrategyComparison, compare
from training.evaluation.pricing import report_rule
from training.evaluation.scoring import scored
from training.fitting.fitted_model import FittedModel
from training.fitting.pipeline import fit


class SimulatedReviewer(NamedTuple):
    on_low_digits: float  # The chance of being right on 0 to 4.
    on_high_digits: float
    c0: float

    def answers(self, digits: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
        right = random.random(len(digits)) < np.where(digits < 5, self.on_low_digits, self.on_high_digits)
        return np.where(right, digits, (digits + random.integers(1, 10, len(digits))) % 10)


C0 = 0.08
REVIEWERS = {
    "simulated-ann": SimulatedReviewer(0.98, 0.5, c0=0.04),
    "simulated-bob": SimulatedReviewer(0.5, 0.98, c0=C0),
}
MONEY_A_MISTAKE = 5

_FULL_INK = 16
_SIDE, _MOST_DEGREES, _MOST_SHIFT = 16, 20, 1.5
_SPLIT_SHARES = {"train": 0.4, "validation": 0.25, "test": 0.35}


def write_table(path: Path, seed: int) -> None:
    """Writes the demo's data. The seed draws the tilts, the reviewers' answers and the split."""
    digits, random = load_digits(), np.random.default_rng(seed)
    columns = {
        "image": [_crooked(ink, random) for ink in digits.images],
        "label": digits.target,
        "split": random.choice(list(_SPLIT_SHARES), len(digits.target), p=list(_SPLIT_SHARES.values())),
    }
    parquet.write_table(pa.table(columns | _answers(digits.target, random)), path)


def write_traffic(path: Path, table: Path, rows: int, seed: int) -> None:
    """Writes some of a table's test digits, each with a new tilt and new answers."""
    digits, random = load_digits(), np.random.default_rng(seed)
    chosen = random.choice(np.flatnonzero(parquet.read_table(table)["split"].to_numpy() == "test"), rows)
    labels, images = digits.target[chosen], [_crooked(ink, random) for ink in digits.images[chosen]]
    columns = {"image": images, "label": labels, "split": ["test"] * rows}
    parquet.write_table(pa.table(columns | _answers(labels, random)), path)


def _answers(digits: NDArray[np.int64], random: np.random.Generator) -> dict[str, NDArray[np.int64]]:
    return {f"expert:{name}": each.answers(digits, random) for name, each in REVIEWERS.items()}


def _crooked(ink: NDArray[np.float64], random: np.random.Generator) -> bytes:
    """Returns a digit as a PNG, tilted and shifted so little that a person still reads it.

    On upright digits, the model would leave too little to defer to measure a saving on.
    """
    image = Image.fromarray(np.rint(ink * 255 / _FULL_INK).astype(np.uint8))
    degrees, shift = random.uniform(-_MOST_DEGREES, _MOST_DEGREES), random.uniform(-_MOST_SHIFT, _MOST_SHIFT, 2)
    image = image.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    image.rotate(degrees, Image.Resampling.BICUBIC, translate=tuple(shift)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def experts_file() -> str:
    return "\n".join(
        f'[{name}]\nkind = "queue"\nprice = {each.c0 * MONEY_A_MISTAKE:g}\n' for name, each in REVIEWERS.items()
    )


def fit_model(table: Path, store: Store, seed: int) -> FittedModel:
    data = DataOptions(data=str(table.resolve()), seed=seed)
    return fit(FitConfig(data=data, arch="linear", c0=C0, folds=1, seed=seed, device="cpu"), store, lambda _: None)


def comparison(fitted: FittedModel, *, hindsight: bool = False) -> StrategyComparison:
    """Compares the strategies on the test rows. With `hindsight`, the rivals are tuned on those rows too."""
    assert fitted.rows is not None
    pricing = Pricing(C0, expert_c0s={name: each.c0 for name, each in REVIEWERS.items()})
    dataset, rule = fitted.rows.dataset, report_rule(fitted.classes, fitted.channels, pricing)
    test, validation = (
        scored(dataset, rows, fitted.score(rows), rule) for rows in (dataset.rows("test"), fitted.rows.tuning)
    )
    return compare(test if hindsight else validation, test, C0, None)
