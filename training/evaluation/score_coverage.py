"""Which scores a log has no evidence on, as when only those under an old threshold were ever reviewed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from model_store.inputs import InputSpec, ScoreSpec
from training.data import NOT_ASKED, Dataset, encoded_array
from training.data.dataset import LEFT_OUT
from training.data.score_log import LoggedScores
from training.data.splits import random_rows

# A stray case or two beyond a threshold, such as a complaint, is no evidence on the rest.
_MOST_STRAYS = 9
# An answer with no truth shows only that someone disagreed, so it takes more of them to overrule the scores.
_MOST_UNCHECKED_STRAYS = 99
# Beyond a threshold, known rows are at most one in this many of what they are in the log as a whole.
_SPARSE = 4
_CHANCE = 1e-6
_SMALLEST_SHARE = 0.05
_EXPERTS_NAMED = 5
_ROWS_SAMPLED = 20_000
_NEARLY_SURE = 0.98
_UNFAIR = (
    "The rows with {} have other scores than the log as a whole. Accuracies and costs hold for such rows, and"
    " not for your traffic."
)


class _Gap(NamedTuple):
    """The rows beyond one end of those with evidence."""

    side: str
    edge: float
    rows: int
    strays: int


def whole_log(dataset: Dataset) -> tuple[Dataset, NDArray[np.intp]] | None:
    """Returns a log's traffic and a sample of its rows, if the data set lacks those that nothing is known of.

    Its labels and answers are all the first class, so it shows only what is deferred and what has an answer.
    """
    log = dataset.inputs
    if not isinstance(log, LoggedScores) or log.answered.all() or not 0 < (~dataset.exported).sum() < len(log.traffic):
        return None
    count = len(log.traffic)
    first, no = np.zeros(count, np.int64), np.full(count, False)
    answers = np.broadcast_to(np.where(log.answered, 0, NOT_ASKED)[:, None], (count, len(dataset.experts)))
    traffic = replace(dataset, inputs=log.traffic, labels=first, answers=answers, exported=no, expert_labelled=no)
    return traffic, random_rows(count, _ROWS_SAMPLED)


def checked_range(dataset: Dataset, spec: InputSpec, known: NDArray[np.intp]) -> tuple[float, float] | None:
    """Returns the lowest and highest score that the `known` rows are evidence on, or None if that is all of them."""
    if not (isinstance(spec, ScoreSpec) and isinstance(dataset.inputs, LoggedScores)):
        return None
    scores, traffic = _measured(dataset, spec)[known], _measured(replace(dataset, inputs=dataset.inputs.traffic), spec)
    edges = {each.side: each.edge for each in _gaps(traffic, scores, dataset)}
    # A log of the reviewed rows alone shows no gap, but its scores stop well short of certainty.
    low = edges.get("under", scores.min() if len(dataset.classes) == 2 and scores.min() > 1 - _NEARLY_SURE else 0)
    high = edges.get("over", scores.max() if scores.max() < _NEARLY_SURE else 1)
    return None if (low, high) == (0, 1) else (float(low), float(high))


def coverage_warnings(dataset: Dataset, spec: InputSpec) -> list[str]:
    if not (isinstance(spec, ScoreSpec) and isinstance(dataset.inputs, LoggedScores)):
        return []
    scores, traffic = _measured(dataset, spec), _measured(replace(dataset, inputs=dataset.inputs.traffic), spec)
    measure = f"a probability of {dataset.classes[1]!r}" if len(dataset.classes) == 2 else "a top probability"
    true = ~dataset.expert_labelled & (dataset.splits != LEFT_OUT)

    def gaps(known: NDArray[np.bool_], what: str) -> str:
        if not (found := list(_gaps(traffic, scores[known], dataset))):
            return ""
        rows, strays = sum(each.rows for each in found), sum(each.strays for each in found)
        where = " or ".join(f"{each.side} {each.edge:.3g}" for each in found)
        return (
            f"{rows / len(traffic):.0%} of the log's rows have {measure} {where},"
            f" and {what} is known for {f'only {strays}' if strays else 'none'} of them"
        )

    evidence = "an answer" if dataset.labels_are_answers else "the truth"
    if untrue := gaps(true, evidence):
        return [
            f"{untrue}. The log can show which of the other rows are worth a review. It can't show how often the model"
            " or an expert is right on these, so their logged scores stand, and the costs and accuracies leave them"
            " out. Find the truth for a random sample of them, have it reviewed, and fit again."
        ]
    unfair = [_UNFAIR.format(evidence)] if _unlike(scores[true & ~dataset.exported], traffic) else []
    found: list[str] = []
    for name, answers in zip(dataset.experts, dataset.answers.T, strict=True):
        who = "the expert's answer" if len(dataset.experts) == 1 else f"the answer of {name!r}"
        found += filter(None, [gaps(true & (answers != NOT_ASKED), who)])
    if not found:
        return unfair
    more = f"; and likewise for {len(found) - _EXPERTS_NAMED:,} more experts" if len(found) > _EXPERTS_NAMED else ""
    return [
        *unfair,
        f"{'; '.join(found[:_EXPERTS_NAMED])}{more}. The log can show how often the model is right at any score, and"
        " which of the answered ones were worth a review. It can't show whether a review pays on the rest: there the"
        " expert's accuracy, and so the gain, is extrapolated. Have a random sample of them reviewed, and fit again.",
    ]


def _measured(dataset: Dataset, spec: ScoreSpec) -> NDArray[np.float64]:
    """Returns the score that a user's own rule would cut: the second of two probabilities, or else the largest."""
    scores = encoded_array(dataset, spec)[:, : len(spec.scored)].astype(np.float64)
    if spec.unscored:
        scores = np.column_stack([1 - scores if spec.reading == "probabilities" else 0 * scores, scores])
    shares = special.softmax(scores, 1) if spec.reading == "logits" else scores / scores.sum(1, keepdims=True)
    return np.asarray(shares[:, 1] if shares.shape[1] == 2 else shares.max(1))


def _unlike(known: NDArray[np.float64], scores: NDArray[np.float64]) -> bool:
    if not len(known):
        return False
    test = stats.ks_2samp(known, scores, method="asymp")
    return bool(test.pvalue < _CHANCE and test.statistic > _SMALLEST_SHARE)


def _gaps(scores: NDArray[np.float64], known: NDArray[np.float64], dataset: Dataset) -> Iterator[_Gap]:
    """Yields each end at which far more rows lie beyond the `known` scores than a random sample would leave."""
    most_strays = _MOST_UNCHECKED_STRAYS if dataset.labels_are_answers else _MOST_STRAYS
    for side, sign in (("under", -1), ("over", 1)):
        ours, theirs = np.sort(sign * scores), np.sort(sign * known)
        while len(theirs) and len(ours):
            rows, strays = (len(each) - each.searchsorted(theirs, "right") for each in (ours, theirs))
            best = int(np.argmax(rows / len(ours) - _SPARSE * strays / len(theirs)))
            chance = stats.binom.logcdf(strays[best], len(theirs), rows[best] / len(ours))
            if chance >= np.log(_CHANCE) or rows[best] < _SMALLEST_SHARE * len(scores):
                break
            if strays[best] <= most_strays:
                yield _Gap(side, float(sign * theirs[best]), int(rows[best]), int(strays[best]))
                break
            # These are sparse, but enough. They may themselves stop short.
            ours, theirs = ours[-rows[best] :], theirs[-strays[best] :]
