"""A version as the service would run it, under the policy in force."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.channels import DEFAULT_EXPERT, Channels, Floats, Indices
from model_store.costs import CostTable, cost_matrix
from model_store.inputs import KINDS
from model_store.rule import MAX_C0, NOBODY, OUTSIDE, Played, assess, choose, play
from model_store.runtime import Device, Runtime, Scores
from model_store.spelling import fold
from training.data import encoded_batches
from training.data.dataset import Inputs

# Rows × experts × classes at a time, which bounds the rule's memory.
_CELLS = 500_000


@dataclass(frozen=True)
class Rules:
    """What the policy says, apart from its limits. Experts go by the service's names for them."""

    c0: float
    costs: CostTable | None = None
    combine: bool = False
    max_experts: int = 1
    own_c0s: Mapping[str, float] = field(default_factory=dict)
    paused: frozenset[str] = frozenset()

    def own_c0s_at(self, c0: float) -> dict[str, float]:
        """An expert's own c0 moves with the policy's, as in a report."""
        return {name: float(np.clip(round(own + c0 - self.c0, 9), 0, MAX_C0)) for name, own in self.own_c0s.items()}

    def c0s(self, experts: Sequence[str], c0: float) -> NDArray[np.float64]:
        own = {fold(name): its for name, its in self.own_c0s_at(c0).items()}
        return np.array([own.get(name, c0) for name in self._known_as(experts)], np.float64)

    def available(self, experts: Sequence[str]) -> NDArray[np.bool_]:
        return np.array([name not in map(fold, self.paused) for name in self._known_as(experts)])

    def _known_as(self, experts: Sequence[str]) -> list[str]:
        """A service may give any name to a bundle's only expert."""
        named = {*self.own_c0s, *self.paused}
        return list(map(fold, named if len(experts) == len(named) == 1 else experts))


class Entrant(NamedTuple):
    classes: Sequence[str]
    channels: Channels | None
    scores: Scores

    @property
    def experts(self) -> tuple[str, ...]:
        return self.channels.names if self.channels else (DEFAULT_EXPERT,)

    def of_rows(self, rows: Indices) -> "Entrant":
        chosen = {name: values[rows] for name, values in vars(self.scores).items() if values is not None}
        return self._replace(scores=Scores(**chosen))

    def played(self, rules: Rules, c0: float, answers: Indices, luck: Floats | None = None) -> Played:
        """`answers` [N, J] are by its own classes and experts. A row ends with the first missing one that it needs."""
        c0s, available = rules.c0s(self.experts, c0), rules.available(self.experts)
        if self._is_plain(rules):
            asked = choose(self.scores.gain[:, None], c0s, available)
            labels = np.where((asked == NOBODY) | (answers[:, 0] == OUTSIDE), self.scores.labels, answers[:, 0])
            return Played(labels, asked[:, None], np.where(asked == NOBODY, 0, c0s[0]))
        beliefs, channels, matrix = self.scores.beliefs, self.channels, cost_matrix(rules.costs, self.classes)
        assert beliefs is not None
        assert channels is not None
        most = min(rules.max_experts, len(c0s))
        parts = [
            play(
                beliefs[part],
                channels,
                answers[part],
                c0s,
                matrix,
                combine=rules.combine,
                max_experts=most,
                available=available,
                luck=None if luck is None else luck[part],
            )
            for part in self._batches()
        ]
        return Played(*map(np.concatenate, zip(*parts, strict=True)))

    def highest_c0s(self, rules: Rules) -> NDArray[np.float64]:
        """For each row, the c0 under which it is deferred."""
        gains = np.asarray(self.scores.gain[:, None], np.float64)
        if not self._is_plain(rules):
            beliefs, channels, matrix = self.scores.beliefs, self.channels, cost_matrix(rules.costs, self.classes)
            assert beliefs is not None
            assert channels is not None
            parts = [assess(beliefs[part], channels, matrix, combine=rules.combine).gains for part in self._batches()]
            gains = np.concatenate(parts)
        net = gains - (rules.c0s(self.experts, rules.c0) - rules.c0)
        return np.asarray(np.where(rules.available(self.experts) & (gains > 0), net, 0).max(axis=1), np.float64)

    def _is_plain(self, rules: Rules) -> bool:
        """Then the service goes by the graph's own gain."""
        if self.channels is None or self.scores.beliefs is None:
            return True
        return len(self.experts) == 1 and not rules.costs and not rules.combine

    def _batches(self) -> list[slice]:
        size = max(1, _CELLS // (len(self.experts) * len(self.classes)))
        return [slice(start, start + size) for start in range(0, len(self.scores.gain), size)]


def bundle_entrant(bundle: Bundle, inputs: Inputs, rows: NDArray[np.intp], device: Device) -> Entrant:
    runtime, spec = Runtime(bundle.model_path, device), bundle.manifest.input
    parts = [runtime.score(each) for each in encoded_batches(inputs, spec, rows, KINDS[spec.kind].batch_rows)]
    names = [each.name for each in fields(Scores) if getattr(parts[0], each.name) is not None]
    scores = Scores(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})
    return Entrant(bundle.manifest.classes, bundle.channels, scores)
