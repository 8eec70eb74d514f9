"""How the classifier is trained: an optimiser and its schedule, the papers' own, and the user's overrides."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

from model_store.flags import flag

if TYPE_CHECKING:  # A config reads this file, and must not wait for torch.
    from training.networks.network import Schedule

# On little data, a network's usual epochs are too few steps to learn anything.
_FEWEST_STEPS = 300


@dataclass(frozen=True)
class Recipe:
    epochs: int
    learning_rate: float
    batch_size: int
    optimizer: Literal["adamw", "sgd"] = "adamw"
    weight_decay: float = 0.05
    # These two are shares of the run, so that they hold with other --epochs. With no drops, the rate follows a cosine.
    warm_up: float = 0.1
    tenfold_drops: tuple[float, ...] = ()
    augment: bool = False
    # Normalises the logits of a one-vs-all loss while it trains.
    ova_batch_norm: bool = False
    arch: str | None = None
    head_rate: float = 1

    def rate_at(self, step: int, steps: int) -> float:
        rise = min(1, (step + 1) / (self.warm_up * steps)) if self.warm_up else 1
        if self.tenfold_drops:
            return self.learning_rate * rise * 0.1 ** sum(step >= round(drop * steps) for drop in self.tenfold_drops)
        return self.learning_rate * rise * (1 + math.cos(math.pi * step / steps)) / 2


# The presets are from section 5.1 of Liu et al., and appendix H.2 of Narasimhan et al.
# Liu gives no momentum; this is the usual 0.9.
_LIU = Recipe(200, 0.1, 128, "sgd", weight_decay=5e-4, warm_up=0, augment=True, ova_batch_norm=True)

PRESETS = {
    "liu-cifar10": replace(_LIU, arch="resnet18"),
    "liu-cifar100": replace(_LIU, arch="wrn28", epochs=400),
    "narasimhan-cifar": Recipe(
        256,
        1.0,
        1024,
        "sgd",
        weight_decay=1e-4,
        warm_up=15 / 256,
        tenfold_drops=(96 / 256, 192 / 256, 224 / 256),
        augment=True,
    ),
    "narasimhan-imagenet": Recipe(90, 0.4, 512, "sgd", weight_decay=5e-4, warm_up=5 / 90, augment=True),
}


class TrainerOptions(BaseModel):
    """The parts of a recipe that a user may set. What is left out comes from the preset, or the network."""

    preset: str | None = flag(
        None,
        "a paper's optimiser, schedule and augmentation; other flags override it",
        section="training it",
        choices=PRESETS,
    )
    epochs: PositiveInt | None = flag(
        None, "passes over the train rows (default: to suit the network and the data)", "N"
    )
    learning_rate: PositiveFloat | None = flag(None, "the peak learning rate (default: to suit the network)", "R")
    batch_size: int | None = flag(None, "rows in a step, over all processes (default: to suit the network)", "N", ge=2)
    augment: bool | None = flag(None, "shift and mirror images (default: only in presets)")
    patience: PositiveInt | None = flag(None, "stop after N epochs with no better validation system cost", "N")
    # Where a run was saved is no part of its recipe.
    checkpoint: Path | None = flag(
        None, "save the run here after each epoch, and resume from it if it exists", "FILE", exclude=True
    )


def recipe_for(options: TrainerOptions, schedule: "Schedule", rows: int) -> Recipe:
    """Returns the preset or a network's own schedule, with the user's overrides."""
    if options.preset:
        recipe = PRESETS[options.preset]
    else:
        enough = math.ceil(_FEWEST_STEPS / math.ceil(rows / (options.batch_size or schedule.batch_size)))
        recipe = Recipe(**schedule._replace(epochs=max(schedule.epochs, enough))._asdict())
    given = options.model_dump(include={"epochs", "learning_rate", "batch_size", "augment"}, exclude_none=True)
    return replace(recipe, **given)
