import numpy as np
import pytest
import torch

from training.calibration import Calibration
from training.losses import LOSSES
from training.rules import RULES
from training.sample import Sample

NO_OTHER_ROWS = np.empty(0, np.int64), np.empty(0, np.float32)


def overconfident(rows, classes, seed):
    """A read-out three times too sure, with labels drawn from the true probabilities, and the true confidence."""
    torch.manual_seed(seed)
    logits = 2 * torch.randn(rows, classes)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    return LOSSES["plain"].read_out(3 * logits, 0), labels, logits.softmax(1).amax(1)


def test_calibration_mends_overconfidence_and_keeps_the_labels():
    raw, labels, _ = overconfident(3000, 4, 0)
    calibration = Calibration(Sample(torch.zeros(3000, 1), labels, torch.ones(3000), 0), raw, *NO_OTHER_ROWS)
    unseen, _, truth = overconfident(1000, 4, 1)
    found = calibration(unseen)
    assert (found.confidence - truth).abs().mean() < (unseen.confidence - truth).abs().mean() / 3
    assert torch.equal(found.probabilities, unseen.probabilities)
    assert torch.equal(found.gain, found.expert_accuracy - found.confidence)
    assert found.expert_accuracy.min() > 0.99


def test_a_rare_class_does_not_seem_to_foretell_the_expert():
    labels = torch.arange(400)
    raw = LOSSES["plain"].read_out(12 * torch.eye(400), 0)
    right = torch.tensor(np.random.default_rng(0).random(400) < 0.7).float()
    calibration = Calibration(Sample(torch.zeros(400, 1), labels, right, 0), raw, *NO_OTHER_ROWS)
    assert (calibration(raw).expert_accuracy - 0.7).abs().max() < 0.15


@pytest.mark.parametrize("informative", [True, False])
def test_expert_confidence_learns_a_real_pattern_and_ignores_noise(informative):
    raw, labels, _ = overconfident(300, 4, 0)
    embeddings, unseen = torch.randn(2, 300, 50)
    right = (embeddings[:, 0] if informative else torch.randn(300)) > 0
    rule = RULES["expert_confidence"]()
    rule.fit(Sample(embeddings, labels, right.float(), 0), raw)
    truth = (unseen[:, 0] > 0).float() if informative else 0.5
    assert (rule(unseen, raw).expert_accuracy - truth).abs().mean() < (0.2 if informative else 0.1)


def test_a_rounding_error_in_a_near_certain_estimate_hardly_moves_the_gain():
    raw, labels, _ = overconfident(3000, 4, 0)
    calibration = Calibration(Sample(torch.zeros(3000, 1), labels, torch.ones(3000), 0), raw, *NO_OTHER_ROWS)
    rounded = raw._replace(confidence=raw.confidence - 2e-7, probabilities=raw.probabilities * (1 - 2e-7))
    assert (raw.confidence > 1 - 2e-4).any()
    assert (calibration(rounded).gain - calibration(raw).gain).abs().max() < 5e-6
