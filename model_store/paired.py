"""How much more often one rule is right than another, judged on the same cases.

Only the cases where exactly one of the two is right tell them apart. The interval is Tango's (1998): every difference
that a score test does not reject. Unlike the usual mean and standard error, it stays inside -1 to 1, and it has a
width when the two never disagree.
"""

import math
from dataclasses import dataclass

Z_95 = 1.959963984540054
_HALVINGS = 50


@dataclass(frozen=True)
class PairedDifference:
    """A's accuracy minus B's, and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def paired_difference(cases: int, only_a_right: int, only_b_right: int) -> PairedDifference:
    """Compares A with B on `cases` independent cases with known truth. With no cases, the interval is -1 to 1."""
    if min(only_a_right, only_b_right) < 0 or only_a_right + only_b_right > cases:
        raise ValueError(f"{cases} cases cannot hold {only_a_right} wins for A and {only_b_right} for B")
    if cases == 0:
        return PairedDifference(0.0, -1.0, 1.0)
    return PairedDifference(
        value=(only_a_right - only_b_right) / cases,
        low=-_upper_end(cases, only_b_right, only_a_right),
        high=_upper_end(cases, only_a_right, only_b_right),
    )


def _upper_end(cases: int, wins: int, losses: int) -> float:
    kept, rejected = (wins - losses) / cases, 1.0
    for _ in range(_HALVINGS):
        middle = (kept + rejected) / 2
        if cases * middle - (wins - losses) <= Z_95 * _spread(cases, wins, losses, middle):
            kept = middle
        else:
            rejected = middle
    return rejected


def _spread(cases: int, wins: int, losses: int, difference: float) -> float:
    """Returns the standard deviation of wins minus losses, at the likeliest chance of a loss for this difference."""
    linear = (2 * cases - wins + losses) * difference - wins - losses
    constant = -losses * difference * (1 - difference)
    loss_chance = (math.sqrt(max(linear**2 - 8 * cases * constant, 0.0)) - linear) / (4 * cases)
    return math.sqrt(max(cases * (2 * loss_chance + difference * (1 - difference)), 0.0))
