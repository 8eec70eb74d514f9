"""One method's figures at every seed and cost, in percent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_store.manifest import HeldOut


@dataclass(frozen=True)
class Measures:
    """`figures` and every measure are [seeds, costs]."""

    costs: Sequence[float]
    figures: Sequence[Sequence[HeldOut]]

    def cost(self, strategy: str = "deferral") -> NDArray[np.float64]:
        return self._each(lambda figures: figures.system_cost[strategy])

    def deferred(self) -> NDArray[np.float64]:
        return self._each(lambda figures: 100 * figures.deferral_rate)

    def classifier_error(self) -> NDArray[np.float64]:
        return self._each(lambda figures: 100 * (1 - figures.model_accuracy))

    def accuracy(self) -> NDArray[np.float64]:
        """Of the model and the expert together."""
        return 100 - self.cost() + np.asarray(self.costs, np.float64) * self.deferred()

    def _each(self, measure: Callable[[HeldOut], float]) -> NDArray[np.float64]:
        return np.array([[measure(figures) for figures in seed] for seed in self.figures])
