"""Whether the rows that the expert answered can speak for those that it didn't."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from training.data import Dataset
from training.estimates import Estimates
from training.sample import Sample

_FEWEST_ROWS = 10
# A difference must be both unlikely by chance and large enough to matter.
_CHANCE = 1e-3
_SMALLEST_DIFFERENCE = 0.1


def unlike_warning(dataset: Dataset, sample: Sample, read_out: Estimates) -> str | None:
    asked, scores = sample.asked.numpy(), read_out.scores()
    confidence, wrong = scores.probabilities.max(1), scores.labels != sample.labels.numpy()
    signs = []
    true = ~dataset.expert_labelled
    if _classes_differ(dataset.labels[true], ~np.isnan(dataset.expert_right[true])):
        signs.append("their mix of classes differs")
    if _differ(confidence, asked) or _differ(wrong, asked):
        signs.append(
            f"the model is wrong on {wrong[asked].mean():.0%} of them against {wrong[~asked].mean():.0%}, with a"
            f" mean largest softmax of {confidence[asked].mean():.2f} against {confidence[~asked].mean():.2f}"
        )
    if not signs and _inputs_differ(sample.embeddings.numpy(), asked):
        signs.append("their inputs can be told apart")
    if not signs:
        return None
    return (
        f"Warning: the rows that the expert answered are unlike the rest: {'; '.join(signs)}. The expert's accuracy"
        " on the rest is an extrapolation, and system costs cover answered rows only. Ask it about a random sample."
    )


def _enough(asked: NDArray[np.bool_]) -> bool:
    return bool(min(asked.sum(), (~asked).sum()) >= _FEWEST_ROWS)


def _differ(values: NDArray[np.floating] | NDArray[np.bool_], asked: NDArray[np.bool_]) -> bool:
    if not _enough(asked) or values.min() == values.max():
        return False
    test = stats.mannwhitneyu(values[asked].astype(float), values[~asked].astype(float))
    share_above = test.statistic / asked.sum() / (~asked).sum()
    return bool(test.pvalue < _CHANCE and abs(2 * share_above - 1) > _SMALLEST_DIFFERENCE)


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
    """Half of the rows give the direction in which the two groups' means differ, and the other half test it."""
    half = np.random.default_rng(0).random(len(asked)) < 0.5
    if not _enough(asked[half]):
        return False
    difference = embeddings[half & asked].mean(0) - embeddings[half & ~asked].mean(0)
    return _differ(embeddings[~half] @ (difference / (embeddings.var(0) + 1e-6)), asked[~half])
