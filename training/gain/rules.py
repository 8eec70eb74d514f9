"""The choices of --rule, each of which turns a loss's read-out into a raw gain."""

import torch
from torch import Tensor, nn

from training.gain.logistic import Logistic, fit_logistic, logistic_loss
from training.gain.tuning_rows import TuningRows
from training.losses.loss import Estimates

# L2 weights to choose from. An embedding is often wider than the sample is long, so the largest leaves a constant.
_PENALTIES = (1e5, 1e4, 1e3, 1e2, 1e1, 1e0)


class GainRule(nn.Module):
    """The step from the loss's read-out to the raw estimates. This base class changes nothing."""

    needs_data = True
    # Whether it learns from the expert's answers on the tuning rows.
    needs_answers = False
    needs_defer_logit = False
    # Whether it is fitted for one c0, so that another calls for a new fit.
    depends_on_c0 = False
    # Whether the raw gain holds something that the other estimates don't, for calibration to use.
    has_own_score = False

    def __init__(self, c0: float = 0.0, loss_knows_expert: bool = True) -> None:
        super().__init__()
        self.c0, self.loss_knows_expert = c0, loss_knows_expert

    def fit(self, sample: TuningRows, read_out: Estimates) -> Estimates:
        """Returns the sample's estimates as they would be for unseen rows, since calibration learns from them next."""
        return self.forward(sample.embeddings, read_out)

    def forward(self, embeddings: Tensor, read_out: Estimates) -> Estimates:
        return read_out


class FromLoss(GainRule):
    """The rule that takes the loss's own gain."""

    needs_defer_logit = True


class Chow(GainRule):
    """Chow's rule: the expert is taken to be right, so the gain is the model's doubt."""

    needs_data = False
    # Reported, so that expected costs are honest, but no part of the gain.
    expert_accuracy = 1.0

    def fit(self, sample: TuningRows, read_out: Estimates) -> Estimates:
        self.expert_accuracy = sample.expert_accuracy
        return super().fit(sample, read_out)

    def forward(self, embeddings: Tensor, read_out: Estimates) -> Estimates:
        confidence = read_out.confidence
        return read_out._replace(expert_accuracy=torch.full_like(confidence, self.expert_accuracy), gain=1 - confidence)


class ExpertConfidence(GainRule):
    """A logistic head on the embedding, which estimates whether the expert is right (Raghu et al.)."""

    needs_answers = True
    head: Logistic

    def fit(self, sample: TuningRows, read_out: Estimates) -> Estimates:
        right = sample.expert_right
        self.head, unseen = _cross_validated(
            sample, sample.asked, right, 1 - right, torch.zeros_like(right), prior_rows=0.5
        )
        return self._with_accuracy(read_out, unseen.sigmoid())

    def forward(self, embeddings: Tensor, read_out: Estimates) -> Estimates:
        return self._with_accuracy(read_out, self.head(embeddings).sigmoid())

    @staticmethod
    def _with_accuracy(read_out: Estimates, accuracy: Tensor) -> Estimates:
        return read_out._replace(expert_accuracy=accuracy, gain=accuracy - read_out.confidence)


class Rejector(GainRule):
    """The post-hoc rejector of Narasimhan et al. (Table 1, rows 6 to 9), which learns a correction to the read-out.

    r = h(x) + A − confidence, with h linear on the embedding and no A where the loss has none. Gain is c0 + r.
    """

    needs_answers = True
    depends_on_c0 = True
    has_own_score = True
    head: Logistic

    def fit(self, sample: TuningRows, read_out: Estimates) -> Estimates:
        self._mean_accuracy = sample.expert_accuracy
        read_out = self._with_accuracy(read_out)
        # The loss is linear in e, so a row that the expert never saw takes the estimate.
        e = torch.where(sample.asked, sample.expert_right, read_out.expert_accuracy)
        # The paper's loss is a logistic one, in which the cost of each choice weighs for the other.
        answering, deferring = (read_out.probabilities.argmax(1) != sample.labels).float(), self.c0 + 1 - e
        every_row, offset = torch.ones_like(sample.asked), self._offset(read_out)
        # The paper has no prior, but with none a model that is never wrong would send the bias to −inf.
        self.head, unseen = _cross_validated(sample, every_row, answering, deferring, offset, prior_rows=0.05)
        return read_out._replace(gain=self.c0 + unseen)

    def forward(self, embeddings: Tensor, read_out: Estimates) -> Estimates:
        return self._with_accuracy(read_out)._replace(gain=self.c0 + self.head(embeddings) + self._offset(read_out))

    def _offset(self, read_out: Estimates) -> Tensor:
        return read_out.expert_accuracy - read_out.confidence if self.loss_knows_expert else -read_out.confidence

    def _with_accuracy(self, read_out: Estimates) -> Estimates:
        if self.loss_knows_expert:
            return read_out
        return read_out._replace(expert_accuracy=torch.full_like(read_out.confidence, self._mean_accuracy))


def _cross_validated(
    sample: TuningRows, used: Tensor, positive: Tensor, negative: Tensor, offset: Tensor, prior_rows: float
) -> tuple[Logistic, Tensor]:
    """Fits a head on the `used` rows, with the penalty that does best out of fold.

    Also returns every row's logit, offset included, from a head that never saw it.
    """

    def fit(rows: Tensor, penalty: float) -> Logistic:
        return fit_logistic(sample.embeddings[rows], positive[rows], negative[rows], penalty, offset[rows], prior_rows)

    unseen = {penalty: offset.clone() for penalty in _PENALTIES}
    for penalty, logits in unseen.items():
        for fold in sample.folds():
            logits[fold] += fit(used & ~fold, penalty)(sample.embeddings[fold])
    best = min(unseen, key=lambda each: float(logistic_loss(unseen[each][used], positive[used], negative[used])))
    return fit(used, best), unseen[best]
