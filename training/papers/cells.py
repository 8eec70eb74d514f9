"""Runs the fits of a grid, and keeps each one's outcomes so that it never runs twice."""

import hashlib
import json
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from model_store.errors import DeferralError
from model_store.files import replacing
from model_store.manifest import HeldOut
from model_store.rule import defers
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions, load_dataset
from training.evaluation.held_out import held_out
from training.evaluation.scoring import OUTCOMES, Scored, from_outcomes
from training.fitting.fitted_model import FittedModel
from training.fitting.pipeline import fit, refit
from training.losses import LOSSES


class Cell(NamedTuple):
    """The outcomes of one fit in a grid, row by row."""

    test: Scored
    tuning: Scored

    def at(self, c0: float) -> HeldOut:
        return held_out(self.test, self.tuning, c0)

    def accuracy(self, c0: float) -> float:
        """Returns the accuracy of the model and the expert together."""
        asked = self.test.where_asked()
        return float(asked.right(defers(asked.gain, c0)).mean())


class Cells:
    """A folder of finished cells, which fits any that it lacks."""

    def __init__(self, folder: Path, checkpoints: bool) -> None:
        self.folder, self._checkpoints = folder, checkpoints
        self._store = Store(folder / "experts")
        self._data_keys: dict[DataOptions, str] = {}
        self._said: set[str] = set()
        self._trained: tuple[FitConfig, FittedModel] | None = None
        try:
            (folder / "cells").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DeferralError(f"can't write to {folder}: {error.strerror}") from error

    def cell(self, config: FitConfig) -> Cell:
        path = self.folder / "cells" / f"{self._key(config)}.npz"
        if not path.exists():
            _save(path, _cell(refit(self._classifier(config), config)))
        return _load(path)

    def expert(self, config: FitConfig) -> str:
        """Publishes this fit, once, and returns the --expert that asks it."""
        name = f"expert-{self._key(config)}"
        if name not in self._store.names():
            refit(self._classifier(config), config).publish(self._store, name)
        return f"model:{name}"

    def release(self) -> None:
        """Drops the last classifier and its checkpoint, once every cell that needs it is saved."""
        if self._trained and (checkpoint := self._trained[1].config.checkpoint):
            checkpoint.unlink()
        self._trained = None

    def _classifier(self, config: FitConfig) -> FittedModel:
        """Returns the trained classifier, which cells in a row share if they differ only in rule, calibration or c0."""
        rule = "loss" if LOSSES[config.loss_name].has_defer_logit else "chow"
        bare = config.model_copy(update={"c0": config.loss_cost, "train_c0": None, "rule": rule, "calibration": "none"})
        if self._trained is None or self._trained[0] != bare:
            self.release()
            _progress(f"Training {bare.loss_name} at c0 = {bare.c0:g}, seed {bare.seed}")
            checkpoint = self.folder / "checkpoints" / f"{self._key(bare)}.pt" if self._checkpoints else None
            self._trained = bare, fit(bare.model_copy(update={"checkpoint": checkpoint}), self._store, self._notify)
        return self._trained[1]

    def _notify(self, message: str) -> None:
        """Prints a message once, since every fit says the same of its data."""
        if message not in self._said:
            self._said.add(message)
            _progress(message)

    def _key(self, config: FitConfig) -> str:
        """Returns a hash of the settings and the data's content, so an edited table is refitted and a moved one not."""
        assert config.data is not None
        if config.data not in self._data_keys:
            self._data_keys[config.data] = load_dataset(config.data).fingerprint
        given = {name: value for name, value in config.recipe().items() if value is not None}
        recipe = json.dumps(given | {"data": self._data_keys[config.data]}, sort_keys=True)
        return hashlib.sha256(recipe.encode()).hexdigest()[:20]


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def _cell(fitted: FittedModel) -> Cell:
    if not (fitted.test and fitted.test.where_asked() and fitted.tuning and fitted.tuning.where_asked()):
        raise DeferralError("an experiment needs the expert's answers on validation and test rows; see --expert")
    if not fitted.test.rule.one_expert_equal_costs:
        raise DeferralError("an experiment takes one expert and equal costs; pick one with --expert-column")
    return Cell(fitted.test, fitted.tuning)


def _save(path: Path, cell: Cell) -> None:
    arrays = {f"{split}.{name}": getattr(rows, name) for split, rows in cell._asdict().items() for name in OUTCOMES}
    try:
        with replacing(path) as file:
            np.savez_compressed(file, **arrays)
    except OSError as error:
        raise DeferralError(f"can't save {path}: {error.strerror}") from error


def _load(path: Path) -> Cell:
    try:
        with np.load(path) as arrays:
            return Cell(*(from_outcomes(*(arrays[f"{split}.{name}"] for name in OUTCOMES)) for split in Cell._fields))
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise DeferralError(f"{path} is damaged; remove it, and its cell will be fitted again") from error
