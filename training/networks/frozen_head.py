"""The part that is trained when the backbone is frozen."""

from torch import nn

from training.networks.network import Schedule, logit_layer

_HIDDEN = 512
_DROPOUT = 0.3

SCHEDULE = Schedule(12, 1e-3)


def frozen_head(width: int, classes: int, defer_logit: bool) -> nn.Module:
    return nn.Sequential(
        # Standardises the features. They never move, so its statistics are a plain average over all that it has seen.
        nn.BatchNorm1d(width, affine=False, momentum=None),
        nn.Linear(width, _HIDDEN),
        nn.ReLU(),
        nn.Dropout(_DROPOUT),
        logit_layer(_HIDDEN, classes, defer_logit),
    )
