"""Which classifier a round fits. It compares no candidates, and seldom searches for its heads' settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, JsonValue

from model_store.manifest import Manifest
from training.config import FitConfig
from training.data import Dataset
from training.export.onnx_file import backbone_graph
from training.fitting.choosing.candidates import Candidate, for_refits, short_list
from training.fitting.choosing.record import CandidateComparison, learning_rows
from training.fitting.fitted_model import FittedModel
from training.fitting.retraining import COMPARISON, HEAD_SETTINGS, refit_config, refit_flags
from training.heads import HEADS
from training.heads.blend import Blend
from training.heads.head import Setting
from training.input_kinds import TRAINING_KINDS
from training.networks import is_pretrained, text_network

# The search is made again once there are this many times the rows.
_GROWTH = 2


class _Search(BaseModel):
    """What the last search among the heads found."""

    rows: int
    settings: dict[str, Setting]  # Of those that earned a place.


def chosen_config(config: FitConfig, recipe: Mapping[str, Any], dataset: Dataset) -> FitConfig:
    """Returns the config with a classifier, which is the one in the promoted `recipe` unless a flag names it."""
    assert config.data is not None
    only_cases, unnamed = len(config.data.sources) == 1, config.model_copy(update={"arch": None})
    # A blank bundle's --arch is the encoder that it guesses with, unless it was also told how to train one.
    if only_cases and is_pretrained(config.arch or "") and unnamed.compares:
        return for_refits(Candidate("", {"arch": config.arch, "head": ()}), dataset).config(unnamed)
    if not config.compares:
        return config
    if COMPARISON in recipe:
        winner = CandidateComparison.model_validate(recipe[COMPARISON]).candidate
    elif recipe.get("head"):
        winner = Candidate("", {"arch": recipe["arch"], "head": recipe["head"]})
    else:
        winner = short_list(config, dataset)[0]
    return for_refits(winner, dataset).config(config)


def load_first_encoder(manifest: Manifest) -> None:
    """Loads the text encoder that a blank bundle's first refit is likely to freeze, and caches its graph."""
    if not (manifest.is_blank and manifest.input.kind == "text"):
        return
    config = refit_config(refit_flags(manifest), Path("cases.csv"), "cpu")
    if config.model_copy(update={"arch": None}).compares or (config.arch and config.head):
        arch = config.arch or TRAINING_KINDS["text"].default_arch
        backbone_graph(text_network(arch, len(manifest.classes), defer_logit=False, freeze=True))


def kept_settings(recipe: Mapping[str, Any], dataset: Dataset) -> dict[str, Setting]:
    """Returns the heads that the promoted version kept, with their settings, or none if it is time for a search."""
    search = _Search.model_validate(recipe.get(HEAD_SETTINGS, {"rows": 0, "settings": {}}))
    return search.settings if learning_rows(dataset) < _GROWTH * search.rows else {}


def notes_on_choice(fitted: FittedModel, recipe: Mapping[str, Any]) -> dict[str, JsonValue]:
    """Returns what the next round needs to find in the refit's recipe."""
    assert fitted.rows is not None
    notes = {name: recipe[name] for name in (COMPARISON, HEAD_SETTINGS) if name in recipe}
    if isinstance(blend := fitted.network.head, Blend) and not kept_settings(recipe, fitted.rows.dataset):
        settings = {name: blend.settings[head] for name, head in HEADS.items() if head in blend.settings}
        notes[HEAD_SETTINGS] = _Search(rows=learning_rows(fitted.rows.dataset), settings=settings).model_dump(
            mode="json"
        )
    return notes
