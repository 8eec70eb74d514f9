"""The search for leaks: features that give the answer away, as one does that is filled in after the decision.

Accuracy alone can't tell a leak from a strong, honest feature. What does is that a leak is all but never wrong on rows
where the rest of the table often is. An honest measurement errs where the classes meet, and others tell the same story.
A text or a date is suspected only for where it is empty, since what it says may honestly settle the answer.
"""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from model_store.inputs import InputSpec, ScoreSpec
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.spelling import fold
from training.data import DataOptions, Dataset
from training.data.dataset import LEFT_OUT
from training.data.splits import assign_folds
from training.fitting.feature_sample import FeatureSample
from training.fitting.one_feature import COMMON, FOLDS, NO_GUESS, Guesses, by_nearness, by_value, value_codes

_ROWS_SAMPLED = 3_000
_ROWS_OF_A_CLASS = 40  # A rare class is topped up to this.
_FEWEST_ROWS = 20
_MOST_EXPERTS = 12  # Those with the most answers are tried one by one.
# How often a feature must be right: by its values or as a measurement, and on the rows that it is sure of.
_BY_VALUE, _AS_MEASUREMENT, _WHEN_SURE = 0.93, 0.97, 0.97
_EXACT = 0.995
_SAME_MEASUREMENT = 0.995  # The rank correlation of two columns that are one.
# The rest of the table must make this many times the feature's mistakes, and some more, so that it isn't luck.
_LEAD_FACTOR, _LEAD_ROWS = 4, 5
# What a feature must give away: part of all rows, a whole class, or part of a class and of the rest's mistakes.
_PART_OF_ROWS, _WHOLE_CLASS = 0.4, 0.95
_PART_OF_CLASS, _PART_OF_COMMONEST_CLASS, _PART_OF_MISTAKES = 0.3, 0.6, 0.15


class _Target(NamedTuple):
    name: str
    classes: NDArray[np.int64]  # For each sampled row, and negative where it has none.


class _Suspicion(NamedTuple):
    """A feature that seems to give the target away on these `rows`."""

    feature: int
    rows: NDArray[np.bool_]
    wrong: NDArray[np.bool_]  # Whether its guess is wrong, for every row.
    measured: bool
    of_class: int | None = None  # Set where the rows are those that it gives this class.
    share_of_class: float = 1

    @property
    def mistakes(self) -> int:
        return int(self.wrong[self.rows].sum())

    @property
    def exact(self) -> bool:
        """Whether the feature is a copy of the target, or of whether the target is one class."""
        if self.of_class is None:
            return bool(self.wrong.mean() <= 1 - _EXACT)
        whole = self.share_of_class >= _EXACT and int(self.rows.sum()) >= _FEWEST_ROWS
        return whole and not (self.measured or self.mistakes)


def find_leaks(dataset: Dataset, spec: InputSpec, known: Set[str]) -> dict[str, str]:
    """Returns what is suspect about each feature that isn't `known` in time, in words that follow its name."""
    usable = (dataset.splits != LEFT_OUT) & ~dataset.exported
    if not usable.any():
        return {}
    rows = _sample(dataset.labels, np.flatnonzero(usable))
    sample, names = FeatureSample.of(dataset, spec, rows), [feature.name for feature in spec.features]
    scores = len(spec.scored) if isinstance(spec, ScoreSpec) else 0  # Those are meant to give the label.
    cleared = _received(dataset, spec, sample.values) | {*known, *names[:scores]}
    tried = [index for index, name in enumerate(names) if name not in cleared]
    roles = (DataOptions().label_column, DataOptions().expert_column)
    findings = {names[index]: "is named like a column of answers" for index in tried if fold(names[index]) in roles}
    # Copies of a row would give each other away, so they share a fold.
    groups = np.unique(dataset.groups[rows], return_inverse=True)[1]
    groups = groups if groups.max() + 1 >= _FEWEST_ROWS else np.arange(len(rows))
    folds = assign_folds(groups, np.zeros_like(groups), FOLDS, seed=0)
    for target in _targets(dataset, rows):
        has = target.classes >= 0
        for suspicion in _leaks(sample.subset(has), target.classes[has], folds[has], spec, tried):
            findings.setdefault(names[suspicion.feature], _finding(suspicion, target, dataset))
    return {name: findings[name] for name in names if name in findings}


def _sample(labels: NDArray[np.int64], rows: NDArray[np.intp]) -> NDArray[np.intp]:
    rows = np.random.default_rng(0).permutation(rows)
    classes = np.unique(labels[rows])
    least = max(FOLDS, min(_ROWS_OF_A_CLASS, _ROWS_SAMPLED // len(classes)))
    return np.unique(np.concatenate([rows[:_ROWS_SAMPLED], *(rows[labels[rows] == each][:least] for each in classes)]))


def _received(dataset: Dataset, spec: InputSpec, original: NDArray[np.float32]) -> set[str]:
    """Returns the features that requests have held: any value, or for a category one of the original data's."""
    if not len(cases := np.flatnonzero(dataset.exported)[-_ROWS_SAMPLED:]):
        return set()
    columns = zip(spec.features, FeatureSample.of(dataset, spec, cases).values.T, original.T, strict=True)
    return {
        feature.name
        for feature, sent, own in columns
        if (~np.isnan(sent) if feature.categories is None else np.isin(sent, own)).any()
    }


def _targets(dataset: Dataset, rows: NDArray[np.intp]) -> Iterator[_Target]:
    """Yields the label and the experts' answers. A copy of those is as late as the label, though less like it."""
    labels, answers = dataset.labels[rows], dataset.answers[rows]
    yield _Target("the label", labels)
    busiest = np.argsort(-(answers >= 0).sum(0), kind="stable")[:_MOST_EXPERTS].tolist()
    targets = [_Target("the expert's answer", answers[np.arange(len(rows)), (answers >= 0).argmax(1)])]
    if len(busiest) > 1:
        named = [each for each in busiest if dataset.experts[each] != DEFAULT_EXPERT]
        targets += [_Target(f"the answer of {dataset.experts[each]!r}", answers[:, each]) for each in named]
    yield from (each for each in targets if (each.classes != labels)[each.classes >= 0].any())


def _leaks(
    sample: FeatureSample, target: NDArray[np.int64], folds: NDArray[Any], spec: InputSpec, tried: list[int]
) -> list[_Suspicion]:
    if len(target) < _FEWEST_ROWS or (classes := len(np.unique(target))) < 2:
        return []
    values = sample.values
    suspicions: list[_Suspicion] = []
    for index in tried:
        column, numeric = values[:, index], spec.features[index].is_numeric
        codes = value_codes(column, classes if numeric else None)
        suspicions += _suspicions(index, by_value(codes, target, folds), target, measured=False)
        if numeric and len(np.unique(column)) > len(np.unique(codes)):
            suspicions += _suspicions(index, by_nearness(column, target, folds), target, measured=True)
            if COMMON in codes:  # That value may stand for a gap, as 0 often does.
                with_gaps = np.where(codes == COMMON, np.nan, column)
                suspicions += _suspicions(index, by_nearness(with_gaps, target, folds), target, measured=True)
    # Leaks come in families, so one suspect can't clear another, unless both are plain measurements.
    suspects = {suspicion.feature for suspicion in suspicions}
    copies = {suspicion.feature for suspicion in suspicions if suspicion.exact}
    measurements = [suspicion for suspicion in suspicions if suspicion.measured and suspicion.feature not in copies]
    others = [index for index in range(values.shape[1]) if index not in suspects]
    if not suspicions or not others:  # With nothing else to go by, these are what the user means to decide on.
        return []
    missed = sample.missed(others, target, folds)

    def is_leak(suspicion: _Suspicion) -> bool:
        own = values[:, suspicion.feature]
        rivals = [each for each in measurements if each.feature != suspicion.feature]
        rivals = [each for each in rivals if not _same_measurement(own, values[:, each.feature])]
        if not all(_beats(suspicion, each) for each in [missed, *(each.wrong for each in rivals)]):
            return False
        # Among many classes, each honest measurement may part one of them, and only together do they part them all.
        together = sorted({*others, *(each.feature for each in rivals)})
        return not (suspicion.measured and rivals) or _beats(suspicion, sample.missed(together, target, folds))

    return list(filter(is_leak, suspicions))


def _same_measurement(one: NDArray[np.float32], other: NDArray[np.float32]) -> bool:
    """Returns whether two columns are one measurement, as an amount is in two currencies."""
    both = ~np.isnan(one + other)
    ranks = rankdata([one[both], other[both]], axis=1)
    return bool(both.any() and ranks.std(axis=1).all() and abs(np.corrcoef(ranks)[0, 1]) >= _SAME_MEASUREMENT)


def _suspicions(feature: int, guesses: Guesses, target: NDArray[np.int64], *, measured: bool) -> Iterator[_Suspicion]:
    wrong, counts = guesses.classes != target, np.bincount(target)
    by_chance = 1 - counts[target] / len(target)

    def holds(rows: NDArray[np.bool_], accuracy: float) -> bool:
        mistakes = wrong[rows].sum()
        return bool(
            mistakes <= (1 - accuracy) * rows.sum() and _LEAD_FACTOR * mistakes + _LEAD_ROWS <= by_chance[rows].sum()
        )

    guessed = guesses.classes != NO_GUESS
    if guessed.mean() >= _PART_OF_ROWS and holds(guessed, _AS_MEASUREMENT if measured else _BY_VALUE):
        yield _Suspicion(feature, guessed, wrong, measured)
    if not measured and guesses.sure.mean() >= _PART_OF_ROWS and holds(guesses.sure, _WHEN_SURE):
        yield _Suspicion(feature, guesses.sure, wrong, measured)
    given_away = np.bincount(target[guesses.sure & ~wrong], minlength=len(counts)) / np.maximum(counts, 1)
    needed = np.where(counts == counts.max(), _PART_OF_COMMONEST_CLASS, _PART_OF_CLASS)
    # Any good measurement is sure of its far ends, so it must part a whole class from the rest.
    shown = np.flatnonzero((given_away >= (_WHOLE_CLASS if measured else needed)) & (counts >= _LEAD_ROWS))
    for each in shown[np.argsort(-given_away[shown])].tolist():
        rows = guesses.sure & (guesses.classes == each)
        if holds(rows, _WHEN_SURE):
            yield _Suspicion(feature, rows, wrong, measured, each, given_away[each])


def _beats(suspicion: _Suspicion, missed: NDArray[np.bool_]) -> bool:
    """Returns whether the feature is far better on its rows than a rival, which `missed` these."""
    if suspicion.exact and not suspicion.measured:  # A model would lean on a copy, however well it could do without.
        return True
    theirs = int(missed[suspicion.rows].sum())
    matters = suspicion.share_of_class >= _WHOLE_CLASS or theirs >= _PART_OF_MISTAKES * missed.sum()
    return bool(matters and theirs >= _LEAD_FACTOR * suspicion.mistakes + _LEAD_ROWS)


def _finding(suspicion: _Suspicion, target: _Target, dataset: Dataset) -> str:
    if suspicion.of_class is None:
        return f"alone gives {target.name} on {(suspicion.rows & ~suspicion.wrong).mean():.0%} of rows"
    name = dataset.classes[suspicion.of_class][:60]
    return f"alone gives {target.name} on {suspicion.share_of_class:.0%} of the rows where that is {name!r}"
