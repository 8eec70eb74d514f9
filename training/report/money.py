"""How a report writes a cost: in wrong answers, or in money once a wrong answer has a value."""

import math
from dataclasses import dataclass

_LARGE = 100  # With a mistake worth this much, cents are noise.


@dataclass(frozen=True)
class CostUnit:
    """Every figure stays in wrong answers until it is written, so the JSON means the same with or without money."""

    mistake_value: float | None = None

    @property
    def scale(self) -> float:
        return self.mistake_value or 1

    def style(self, sign: str = "") -> str:
        """Returns a format for scaled costs. A mistake may be worth under a cent, which must not read as free."""
        decimals = 0 if self.scale >= _LARGE else max(2, 2 - math.floor(math.log10(self.scale)))
        return f"{sign}z,.{decimals}f"

    def written(self, cost: float, sign: str = "") -> str:
        return format(cost * self.scale, self.style(sign))
