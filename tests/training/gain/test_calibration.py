import numpy as np
import pytest
import torch

from training.data.dataset import OUTSIDE
from training.gain.answers import TeamAnswers
from training.gain.calibration import Calibration
from training.gain.tuning_rows import TuningRows
from training.losses import LOSSES
from training.options.choices import RULES


def tuning(embeddings, labels, right):
    return TuningRows(embeddings, labels, right, 0, np.arange(len(labels)), np.arange(len(labels)))


def calibrate(raw, labels, right, **options):
    """A function of raw estimates, for one expert whose wrong answers are no class."""
    sample = tuning(torch.zeros(len(labels), 1), labels, right)
    team = TeamAnswers.of(["default"], np.where(right, labels, OUTSIDE)[:, None], labels.numpy(), sample.rows)
    calibration = Calibration(sample, raw, sample.embeddings, team, **options)
    return lambda estimates: calibration(estimates, torch.zeros(len(estimates.gain), 1))


def overconfident(rows, classes, seed):
    """A read-out three times too sure, with labels drawn from the true probabilities, and the true confidence."""
    torch.manual_seed(seed)
    logits = 2 * torch.randn(rows, classes)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    return LOSSES["plain"].read_out(3 * logits, 0), labels, logits.softmax(1).amax(1)


def test_calibration_mends_overconfidence_and_keeps_the_labels():
    raw, labels, _ = overconfident(3000, 4, 0)
    calibration = calibrate(raw, labels, torch.ones(3000))
    unseen, _, truth = overconfident(1000, 4, 1)
    found = calibration(unseen)
    assert (found.confidence - truth).abs().mean() < (unseen.confidence - truth).abs().mean() / 3
    assert torch.equal(found.probabilities.argsort(1)[:, -2:], unseen.probabilities.argsort(1)[:, -2:])
    assert torch.equal(found.gain, found.expert_accuracy - found.confidence)
    assert found.expert_accuracy.min() > 0.99


def test_a_rare_class_does_not_seem_to_foretell_the_expert():
    labels = torch.arange(400)
    raw = LOSSES["plain"].read_out(12 * torch.eye(400), 0)
    right = torch.tensor(np.random.default_rng(0).random(400) < 0.7).float()
    calibration = calibrate(raw, labels, right)
    assert (calibration(raw).expert_accuracy - 0.7).abs().max() < 0.15


@pytest.mark.parametrize("informative", [True, False])
def test_expert_confidence_learns_a_real_pattern_and_ignores_noise(informative):
    raw, labels, _ = overconfident(300, 4, 0)
    embeddings, unseen = torch.randn(2, 300, 50)
    right = (embeddings[:, 0] if informative else torch.randn(300)) > 0
    rule = RULES["expert_confidence"]()
    rule.fit(tuning(embeddings, labels, right.float()), raw)
    truth = (unseen[:, 0] > 0).float() if informative else 0.5
    assert (rule(unseen, raw).expert_accuracy - truth).abs().mean() < (0.2 if informative else 0.1)


def test_a_rounding_error_in_a_near_certain_estimate_hardly_moves_the_gain():
    raw, labels, _ = overconfident(3000, 4, 0)
    calibration = calibrate(raw, labels, torch.ones(3000))
    rounded = raw._replace(confidence=raw.confidence - 2e-7, probabilities=raw.probabilities * (1 - 2e-7))
    assert (raw.confidence > 1 - 2e-4).any()
    assert (calibration(rounded).gain - calibration(raw).gain).abs().max() < 5e-6


def test_a_classifier_that_was_never_wrong_is_not_trusted_on_a_tie():
    labels = torch.arange(300) % 3
    calibration = calibrate(LOSSES["plain"].read_out(3 * torch.eye(3)[labels], 0), labels, torch.ones(300))
    found = calibration(LOSSES["plain"].read_out(torch.tensor([[3, 0, 0], [0, 0, 0], [9, 9, 0.0]]), 0))
    assert found.confidence.tolist() == pytest.approx([1, 1 / 3, 1 / 2], abs=0.02)
