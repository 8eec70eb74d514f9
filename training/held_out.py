"""A model's figures on the test rows, beside the simpler things that a user could do."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_store.manifest import HeldOut
from model_store.rule import defers, system_cost
from model_store.runtime import Scores
from training.baselines import tuned_threshold


@dataclass(frozen=True)
class Outcomes:
    """What the graph said of some rows, and who was right."""

    gain: NDArray[np.float32]
    largest_softmax: NDArray[np.float32]
    model_right: NDArray[np.bool_]
    expert_right: NDArray[np.float32]  # NaN where the expert wasn't asked.

    @classmethod
    def of(cls, scores: Scores, labels: NDArray[np.integer], expert_right: NDArray[np.float32]) -> "Outcomes":
        return cls(scores.gain, scores.probabilities.max(axis=1), scores.labels == labels, expert_right)

    def __len__(self) -> int:
        return len(self.gain)

    def where_asked(self) -> "Outcomes":
        asked = ~np.isnan(self.expert_right)
        return Outcomes(*(values[asked] for values in vars(self).values()))


def held_out(test: Outcomes, tuning: Outcomes | None, c0: float) -> HeldOut:
    asked = test.where_asked()
    model_accuracy = float(test.model_right.mean())
    return HeldOut(
        rows=len(test),
        model_accuracy=model_accuracy,
        expert_accuracy=float(asked.expert_right.mean(dtype=np.float64)) if asked else None,
        deferral_rate=float(defers(test.gain, c0).mean()),
        system_cost=_costs(asked, tuning, c0) if asked else {"model_alone": 100 * (1 - model_accuracy)},
        gain_percentiles=tuple(np.percentile(test.gain, np.arange(101)).tolist()),
    )


def _costs(test: Outcomes, tuning: Outcomes | None, c0: float) -> dict[str, float]:
    """Every strategy is costed on the same rows: those where the expert's answer is known."""
    deferred = {
        "deferral": defers(test.gain, c0),
        "model_alone": np.full(len(test), False),
        "expert_alone": np.full(len(test), True),
    }
    if tuning := tuning and tuning.where_asked():
        threshold = tuned_threshold(tuning.largest_softmax, tuning.model_right, tuning.expert_right, c0)
        deferred["confidence_threshold"] = test.largest_softmax < threshold
    return {name: system_cost(rows, test.model_right, test.expert_right, c0) for name, rows in deferred.items()}
