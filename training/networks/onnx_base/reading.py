"""The reading of a classifier's scores as probabilities, in whichever form it gives them."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.errors import DeferralError
from training.networks.onnx_base.file import OnnxFile

_LOWEST_LOG = -30.0
_LEAD = 1e-4  # Of the label's logit over the others: enough to outlast rounding.
_ROUNDING = 1e-3
_UNBOUNDED_STEPS = ("Gemm", "MatMul", "Add", "Conv")
# The share of rows on which the highest score must be the label's, for the scores to be trusted.
_AGREEMENT = 0.8


@dataclass(frozen=True)
class ScoreFormat:
    """The meaning of a classifier's scores."""

    classes: int
    width: int  # A score for each class, or for each pair of them, or one for the second of two.
    probabilities: bool
    pairs: bool = False
    reversed: bool = False

    def logits(self, scores: Tensor) -> Tensor:
        if self.pairs:
            scores = self._narrowest_wins(scores)
        elif self.width == 1:
            scores = torch.cat([1 - scores if self.probabilities else torch.zeros_like(scores), scores], 1)
        logits = scores.clamp(min=1e-30).log() if self.probabilities else scores
        return -logits if self.reversed else logits

    def _narrowest_wins(self, margins: Tensor) -> Tensor:
        """Returns each class's margin over its closest rival, halved since that rival's falls as it rises."""
        pairs, both_ways = list(combinations(range(self.classes), 2)), torch.cat([margins, -margins], 1)
        winners = [first for first, _ in pairs] + [second for _, second in pairs]
        return both_ways[:, torch.from_numpy(np.argsort(winners).reshape(self.classes, -1))].amin(2) / 2

    def __str__(self) -> str:
        if self.pairs:
            return "logits, one for each pair of classes"
        kind = "probabilities" if self.probabilities else "logits"
        if self.width == 1:
            return f"{kind} of the {'first' if self.reversed else 'second'} class"
        return f"{kind}, with the lowest for the likeliest class" if self.reversed else kind


class ScoreReader(nn.Module):
    """The layer from scores and any one-hot label to log-probabilities, probabilities, and the largest of them."""

    def __init__(self, form: ScoreFormat, has_label: bool) -> None:
        super().__init__()
        self._form, self._has_label = form, has_label

    def forward(self, output: Tensor) -> Tensor:
        scores = output[:, : self._form.width]
        # A graph that can't take a gap gives NaN. That becomes an even spread, which has the least confidence.
        failed = scores.isnan().float().amax(1, keepdim=True) > 0
        logits = torch.where(failed, 0.0, self._form.logits(scores.clamp(-1e30, 1e30)))
        # Its own label comes first: that of an SVM, or of trees that tie, isn't always the one with the highest score.
        if self._has_label:
            is_label = output[:, self._form.width :] > 0
        else:
            is_label = logits.argmax(1, keepdim=True) == torch.arange(self._form.classes)
        logits = (logits - logits.amax(1, keepdim=True)).clamp(min=_LOWEST_LOG)
        logits = torch.where(is_label, 0.0, logits.clamp(max=-_LEAD)).log_softmax(1)
        probabilities = logits.exp()
        return torch.cat([logits, probabilities, probabilities.amax(1, keepdim=True)], 1)


def find_format(
    file: OnnxFile, scores: NDArray[np.float32], labels: NDArray[np.intp] | None, classes: int, asked: str | None
) -> tuple[ScoreFormat, list[str]]:
    """Returns the scores' format, and any warnings. `labels` are the file's own for the same rows, if it gives any."""
    width, step = scores.shape[1], file.last_step
    pairs = classes > 2 and step is not None and _gives_margins_of_pairs(step)
    if classes < 2 or width not in ((classes * (classes - 1) // 2,) if pairs else (classes, 1 if classes == 2 else 0)):
        raise DeferralError(
            f"{file.path} gives {width} scores for a row, and {classes} classes are named;"
            " it must give one for each of two or more classes, or one for the second of two"
        )
    finite = (scores < np.inf).all(1)  # -inf is the log of 0.
    if not finite.any():
        raise DeferralError(f"{file.path} gives no finite scores on any of {len(scores):,} rows")
    scores, sums = scores[finite], scores[finite].sum(1)
    negative, above_one = scores.min() < -_ROUNDING, scores.max() > 1 + _ROUNDING
    add_up = file.undivided or any(np.allclose(sums, whole, rtol=0.02) for whole in (1, 100))
    shares = width > 1 and not negative and add_up
    # A sigmoid for each class needn't sum to 1. A linear layer's output may lie between 0 and 1 by chance.
    bounded = not negative and not above_one and not (step and step.op_type in _UNBOUNDED_STEPS)
    warnings = []
    if asked == "probabilities" and (negative or pairs or (above_one and width == 1)):
        raise DeferralError(
            f"--base-scores probabilities doesn't suit {file.path}, whose scores run from {scores.min():.3g} to"
            f" {scores.max():.3g}"
        )
    if asked == "logits" and shares:
        warnings.append("Warning: its scores add up as probabilities do, so reading them as logits flattens them.")
    form = ScoreFormat(classes, width, asked == "probabilities" if asked else (shares or bounded) and not pairs, pairs)
    if labels is None:
        return form, warnings

    def agreement(form: ScoreFormat) -> float:
        logits = form.logits(torch.from_numpy(scores)).numpy()
        return float(np.mean(logits[np.arange(len(logits)), labels[finite]] >= logits.max(1)))

    if (agreed := agreement(form)) < _AGREEMENT:
        # An SVM of two classes gives the higher score to the class that it didn't choose.
        if (width == 1 or not form.probabilities) and agreement(turned := replace(form, reversed=True)) >= _AGREEMENT:
            return turned, warnings
        warnings.append(
            f"Warning: its label has the highest score on only {agreed:.0%} of these rows. The label is kept, and"
            " gets a low confidence on the others."
        )
    return form, warnings


def _gives_margins_of_pairs(step: onnx.NodeProto) -> bool:
    """Returns whether a step scores pairs of classes. With three classes there are three, so the width can't tell."""
    return step.op_type == "SVMClassifier" and not any(each.name == "prob_a" and each.floats for each in step.attribute)
