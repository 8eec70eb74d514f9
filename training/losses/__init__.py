"""The choices of --loss. docs/explanation/method.md gives their formulas and sources."""

from training.losses.loss import Loss
from training.options.choices import LOSSES

__all__ = ["LOSSES", "Loss"]
