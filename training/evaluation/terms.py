# SHIM: this whole module goes once its importers use training.evaluation.pricing.

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import MAX_C0, Pricing, Rule
from model_store.rule.channels import DEFAULT_EXPERT, Channels
from model_store.rule.costs import CostMatrix, CostTable, cost_matrix
from model_store.spelling import fold
from training.data import NOT_ASKED, Dataset
from training.data.classes import quoted


@dataclass(frozen=True)
class Terms:
    experts: tuple[str, ...] = (DEFAULT_EXPERT,)
    channels: Channels | None = None  # None for one expert and equal costs, where the graph's own gain decides.
    costs: CostMatrix = None
    combine: bool = False
    max_experts: int = 1
    # By an expert's index: its own c0 less the policy's. So when another c0 is tried, theirs move with it.
    surcharges: Mapping[int, float] = field(default_factory=dict)
    absent: frozenset[int] = frozenset()  # As if paused.

    @property
    def plain(self) -> bool:
        return self.channels is None

    @property
    def available(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(len(self.experts)), list(self.absent))

    @property
    def dearest_mistake(self) -> float:
        return 1.0 if self.costs is None else float(self.costs.max())

    def c0s(self, c0: float) -> NDArray[np.float64]:
        prices = np.full(len(self.experts), float(c0))
        for expert, surcharge in self.surcharges.items():
            prices[expert] = np.clip(round(c0 + surcharge, 9), 0, MAX_C0)
        return prices

    def own_c0s(self, c0: float) -> dict[str, float]:
        return {self.experts[expert]: float(self.c0s(c0)[expert]) for expert in self.surcharges}

    def without(self, expert: int) -> "Terms":
        return replace(self, absent=self.absent | {expert})

    def on(self, dataset: Dataset) -> "Terms":
        """Nothing can be measured of an expert who answered none of its rows."""
        silent = (dataset.answers == NOT_ASKED).all(axis=0)
        return self if silent.all() else replace(self, absent=frozenset(np.flatnonzero(silent).tolist()))


PLAIN = Terms()


def terms_for(channels: Channels | None, costs: CostMatrix, *, combine: bool = False, max_experts: int = 1) -> Terms:
    if channels is None or (len(channels.names) == 1 and costs is None and not combine):
        return PLAIN
    return Terms(channels.names, channels, costs, combine, min(max_experts, len(channels.names)))


def bundle_terms(
    bundle: Bundle, costs: CostTable | None = None, *, combine: bool = False, max_experts: int = 1
) -> Terms:
    """The costs are the bundle's own unless they are given."""
    manifest = bundle.manifest
    matrix = cost_matrix(manifest.costs if costs is None else costs, manifest.classes)
    needs = {
        "--costs": costs is not None and matrix is not None,
        "--combine": combine,
        "--max-experts": max_experts > 1,
    }
    if not manifest.experts and (flags := [flag for flag, given in needs.items() if given]):
        raise DeferralError(
            f"{flags[0]} needs a channel for the expert, and {bundle.reference} has none, being from release 0.1.0 or"
            " fitted with no data or with --calibration none; refit it"
        )
    return terms_for(bundle.channels, matrix, combine=combine, max_experts=max_experts)


def expert_prices(given: Sequence[tuple[str, float]], experts: Sequence[str]) -> dict[int, float]:
    """The values of --expert-c0, by the expert's index."""
    indices, prices = {fold(name): index for index, name in enumerate(experts)}, {}
    for name, c0 in given:
        if fold(name) not in indices:
            known = quoted(experts, whole=True)
            raise DeferralError(f"--expert-c0: the bundle has no expert {name!r}, only {known}")
        if indices[fold(name)] in prices:
            raise DeferralError(f"--expert-c0 gives {name!r} twice")
        prices[indices[fold(name)]] = c0
    return prices


def as_rule(terms: Terms | Rule, classes: Sequence[str]) -> Rule:
    if isinstance(terms, Rule):
        return terms
    costs: CostTable | None = None
    if terms.costs is not None:
        costs = {
            truth: dict(zip(classes, row.tolist(), strict=True))
            for truth, row in zip(classes, terms.costs, strict=True)
        }
    own = {terms.experts[index]: more for index, more in terms.surcharges.items()}
    paused = frozenset(name for index, name in enumerate(terms.experts) if index in terms.absent)
    return Rule(
        classes,
        terms.channels,
        Pricing(1, costs, terms.combine, terms.max_experts, {k: 1 + v for k, v in own.items()}, paused),
    )
