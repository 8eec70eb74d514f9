"""Whether the rows that figures come from can speak for the rest."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from model_store.spelling import quoted
from training.data import NOT_ASKED, Dataset
from training.evaluation.routing import RoutedRows
from training.evaluation.scoring import Scored
from training.evaluation.simple_rules import Current
from training.evaluation.strategies import deferred_by, strategies

_FEWEST_ROWS = 10
# A difference must be both unlikely by chance and large enough to matter.
_CHANCE = 1e-3
_SMALLEST_DIFFERENCE = 0.1
# In the share of wrong answers, where one point is a whole unit of system cost.
_SMALLEST_ERROR_DIFFERENCE = 0.01
# Of the rows that two strategies treat differently.
_MOST_UNANSWERED = 0.1


def bias_warning(dataset: Dataset, test: NDArray[np.intp]) -> str | None:
    if not (exported := int(dataset.exported[test].sum())):
        return None
    return (
        f"{exported:,} of the {len(test):,} test rows are exported cases. Those are mostly hard ones, and aren't"
        " weighted, so these figures hold for such cases and not for your traffic as a whole."
    )


def unlike_warning(
    dataset: Dataset, tuning: Scored, test: Scored | None, embeddings: NDArray[np.float32] | None = None
) -> str | None:
    """Returns a warning if the answered rows are unlike the rest. Only a fit has `embeddings`, those of `tuning`."""
    parts = [tuning, test] if test else [tuning]
    asked = np.concatenate([part.asked for part in parts])
    confidence = np.concatenate([part.largest_softmax for part in parts])
    wrong = ~np.concatenate([part.model_right for part in parts])
    differences = []
    true = ~dataset.expert_labelled
    if _classes_differ(dataset.labels[true], ~np.isnan(dataset.expert_right[true])):
        differences.append("their mix of classes differs")
    if _differ(confidence, asked) or _differ(wrong, asked, _SMALLEST_ERROR_DIFFERENCE):
        differences.append(
            f"the model is wrong on {wrong[asked].mean():.0%} of them against {wrong[~asked].mean():.0%}, with a"
            f" mean top score of {confidence[asked].mean():.2f} against {confidence[~asked].mean():.2f}"
        )
    if not differences and embeddings is not None and _inputs_differ(embeddings, tuning.asked):
        differences.append("their inputs can be told apart")
    if not differences:
        return None
    return (
        f"The rows that the expert answered are unlike the rest: {'; '.join(differences)}. System costs hold for such"
        " rows only, and the expert's accuracy on the rest is an extrapolation. Have it answer a random sample."
    )


def assignment_warning(routed: RoutedRows) -> str | None:
    """Returns a warning if who answered a row depends on the row, as in the logs of a team that was already routed."""
    experts = routed.rule.experts
    if len(experts) == 1:
        return None
    edges = routed.gains - routed.gains.mean(axis=1, keepdims=True)
    chosen = [
        name
        for name, seen, edge in zip(experts, (routed.answers != NOT_ASKED).T, edges.T, strict=True)
        if _differ(routed.assessment.risk, seen) or _differ(edge, seen)
    ]
    return (
        f"Chance didn't decide who answered which row: those of {quoted(chosen)} are unlike the others'. The estimated"
        " costs then hold only as far as the channels do. Have every expert answer one random sample."
        if chosen
        else None
    )


def unfair_answers(dataset: Dataset, tuning: Scored | None, test: Scored, traffic: Scored) -> str | None:
    """Says how the answered rows differ from the rest of the `traffic`: the test rows, or all the rows of a log."""
    if traffic.asked.all():
        return None
    if traffic is not test and _differ(traffic.largest_softmax, traffic.asked):
        return "The rows that the expert answered have other scores than the rest. Have it answer a random sample."
    return unlike_warning(dataset, tuning or test, test if tuning else None)


def unsettled_rivals(
    dataset: Dataset,
    tuning: Scored | None,
    test: Scored,
    traffic: Scored,
    c0: float,
    current: Current | None = None,
) -> frozenset[str]:
    """Returns the strategies that the answered rows can't compare with Deferral: none, if those are a fair sample."""
    if not unfair_answers(dataset, tuning, test, traffic):
        return frozenset()
    deferred = deferred_by(strategies(tuning, test.where_asked() or test, c0).tuned, traffic, c0, current)
    rivals = {name for name, rows in deferred.items() if not answers_cover(traffic, rows != deferred["deferral"])}
    return frozenset(rivals | {"expert_alone"})


def answers_cover(rows: Scored, chosen: NDArray[np.bool_]) -> bool:
    return bool((chosen & ~rows.asked).sum() <= _MOST_UNANSWERED * chosen.sum())


def _enough(asked: NDArray[np.bool_]) -> bool:
    return bool(min(asked.sum(), (~asked).sum()) >= _FEWEST_ROWS)


def _differ(
    values: NDArray[np.floating] | NDArray[np.bool_], asked: NDArray[np.bool_], smallest: float = _SMALLEST_DIFFERENCE
) -> bool:
    if not _enough(asked) or values.min() == values.max():
        return False
    test = stats.mannwhitneyu(values[asked].astype(float), values[~asked].astype(float))
    share_above = test.statistic / asked.sum() / (~asked).sum()
    return bool(test.pvalue < _CHANCE and abs(2 * share_above - 1) > smallest)


def _classes_differ(labels: NDArray[np.integer], asked: NDArray[np.bool_]) -> bool:
    counts = np.stack([np.bincount(labels[rows], minlength=labels.max() + 1) for rows in (asked, ~asked)])
    # The test needs five rows expected in each cell.
    counts = counts[:, counts.sum(0) * min(asked.mean(), 1 - asked.mean()) >= 5]
    if counts.shape[1] < 2 or not counts.sum(1).all():
        return False
    shares = counts / counts.sum(1, keepdims=True)
    distance = np.abs(shares[0] - shares[1]).sum() / 2
    return bool(distance > _SMALLEST_DIFFERENCE and stats.chi2_contingency(counts).pvalue < _CHANCE)


def _inputs_differ(embeddings: NDArray[np.float32], asked: NDArray[np.bool_]) -> bool:
    """Tests whether the answered rows' embeddings differ from the others'.

    Half of the rows give the direction in which the two groups' means differ, and the other half test it.
    """
    half = np.random.default_rng(0).random(len(asked)) < 0.5
    if not _enough(asked[half]):
        return False
    difference = embeddings[half & asked].mean(0) - embeddings[half & ~asked].mean(0)
    return _differ(embeddings[~half] @ (difference / (embeddings.var(0) + 1e-6)), asked[~half])
