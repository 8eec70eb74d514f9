"""Each expert of a team: how much it is asked, where it is strong, and what the team would cost without it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.rule import NOBODY
from training.data import NOT_ASKED, Dataset
from training.data.splits import random_rows
from training.evaluation.bootstrap import BootstrapEstimate, difference, mean
from training.evaluation.routing import RoutedRows
from training.evaluation.scoring import Scored

EXPERTS_SHOWN = 20
_STRENGTHS_SHOWN = 3
# In standard errors. It is high because many classes and features are looked at.
_CLEAR = 3.0
# In standard deviations of a feature.
_STRIKING = 0.5
_FEWEST_ROWS = 10
_ROWS_READ = 3_000


@dataclass(frozen=True)
class ExpertResult:
    name: str
    c0: float
    share: float  # Of all inputs, at any step of a chain.
    answers: int
    accuracy: BootstrapEstimate | None  # Of those answers.
    # On the rows that it is sent first.
    accuracy_when_asked: float | None
    model_accuracy_when_asked: float | None
    best_at: list[str]  # The classes on which it is clearly more accurate than the others.
    sent: list[str]  # For a table: how the rows that it is sent differ from those that the others are.
    cost_without: BootstrapEstimate
    saving: BootstrapEstimate  # That cost less the whole team's.


def by_expert(dataset: Dataset, asked: Scored, c0: float) -> list[ExpertResult]:
    """Returns each expert's figures, starting with the one who is asked most."""
    rule = asked.rule
    ours, first = asked.by_rule(c0), asked.first_asked(c0)
    standing = asked.unaided(first, c0).right
    sample = random_rows(np.flatnonzero(first != NOBODY), _ROWS_READ)
    features = _features(dataset, asked.indices[sample])
    results = []
    for expert in np.flatnonzero(rule.available).tolist():
        seen, sent = asked.answers[:, expert] != NOT_ASKED, first == expert
        without = replace(asked, rule=rule.pausing(rule.experts[expert])).by_rule(c0) if ours.asked[expert] else ours
        results.append(
            ExpertResult(
                name=rule.experts[expert],
                c0=float(rule.c0s_at(c0)[expert]),
                share=max(0.0, 100 * float(ours.asked[expert]) / len(asked)),
                answers=int(seen.sum()),
                accuracy=mean((asked.answers[:, expert] == asked.truth)[seen]) if seen.any() else None,
                accuracy_when_asked=_percent(standing[sent]),
                model_accuracy_when_asked=_percent(asked.model_right[sent]),
                best_at=[dataset.classes[label] for label in _best_classes(asked, expert)],
                sent=_traits(features, sent[sample]),
                cost_without=mean(without.costs),
                saving=difference(without.costs, ours.costs, rule.dearest_mistake),
            )
        )
    return sorted(results, key=lambda result: -result.share)


def _percent(right: NDArray[Any]) -> float | None:
    return float(np.clip(100 * right.mean(), 0, 100)) if len(right) else None


def _best_classes(routed: RoutedRows, expert: int) -> list[int]:
    def by_class(marks: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[Any]]:
        its, all_ = (np.bincount(routed.truth, each, routed.classes) for each in (marks[:, expert], marks.sum(axis=1)))
        return its, all_ - its

    (its, theirs), (its_right, theirs_right) = map(
        by_class, (routed.answers != NOT_ASKED, routed.answers == routed.truth[:, None])
    )
    enough, its, theirs = np.minimum(its, theirs) >= _FEWEST_ROWS, np.maximum(its, 1), np.maximum(theirs, 1)
    lead, pooled = its_right / its - theirs_right / theirs, (its_right + theirs_right) / (its + theirs)
    clear = np.flatnonzero(enough & (lead > _CLEAR * np.sqrt(pooled * (1 - pooled) * (1 / its + 1 / theirs))))
    return [int(label) for label in clear[np.argsort(-lead[clear], kind="stable")][:_STRENGTHS_SHOWN]]


def _features(dataset: Dataset, indices: NDArray[np.intp]) -> dict[str, Sequence[Any]]:
    features = dataset.inputs.default_spec().features if dataset.inputs.kind == "row" else ()
    rows = [row for row in dataset.inputs.raw(indices) if isinstance(row, Mapping)] if features else []
    return {each.name: [row[each.name] for row in rows] for each in features if not (each.is_text or each.dates)}


def _traits(features: Mapping[str, Sequence[Any]], sent: NDArray[np.bool_]) -> list[str]:
    if min(sent.sum(), (~sent).sum()) < _FEWEST_ROWS:
        return []
    least = max(_STRIKING, _CLEAR * np.sqrt(1 / sent.sum() + 1 / (~sent).sum()))
    found = []
    for name, values in features.items():
        if any(isinstance(value, str) for value in values):
            for category, _ in Counter(np.array(values, object)[sent].tolist()).most_common(_STRENGTHS_SHOWN):
                size = _difference(np.array([value == category for value in values], np.float64), sent)
                found.append((size, f"{name[:40]} = {str(category or 'empty')[:40]}"))
        else:
            size = _difference(np.array(values, np.float64), sent)
            found.append((abs(size), f"{'higher' if size > 0 else 'lower'} {name[:40]}"))
    return [trait for size, trait in sorted(found, reverse=True)[:_STRENGTHS_SHOWN] if size > least]


def _difference(values: NDArray[np.float64], sent: NDArray[np.bool_]) -> float:
    known = np.isfinite(values)
    if not ((known & sent).any() and (known & ~sent).any() and values[known].std()):
        return 0.0
    return float((values[known & sent].mean() - values[known & ~sent].mean()) / values[known].std())
