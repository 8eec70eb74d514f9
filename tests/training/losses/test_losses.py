import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from training.losses import LOSSES

WORKED = [json.loads(line) for line in Path(__file__).with_name("worked_values.jsonl").read_text().splitlines()]
DEFERRING = [name for name, loss in LOSSES.items() if loss.has_defer_logit]


@pytest.mark.parametrize("row", WORKED, ids=lambda row: f"{row['loss']}-{row['c']}")
def test_value_and_read_out_match_the_worked_values(row):
    loss, logits = LOSSES[row["loss"]], torch.tensor([row["logits"]], dtype=torch.float64)
    value = loss(logits, torch.tensor([row["label"]]), torch.tensor([row["expert_correct"]]), row["c"])
    found = loss.read_out(logits, row["c"])._asdict() | {"value": value}
    for name in ("value", "confidence", "expert_accuracy", "gain"):
        assert found[name].item() == pytest.approx(row[name], abs=1e-6), name


def test_plain_is_cross_entropy():
    logits, labels = torch.tensor([[0.2, -1.0, 3.0], [1.0, 0.0, 0.5]]), torch.tensor([2, 1])
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
    torch.testing.assert_close(LOSSES["plain"](logits, labels, torch.ones(2), 0.3), expected)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("c", [0.0, 0.4])
def test_extreme_logits_stay_finite_under_autocast(name, dtype, c):
    logits = torch.cartesian_prod(*[torch.tensor([-1e4, 0, 1e4])] * 8).to(dtype).requires_grad_()
    rows = torch.arange(len(logits))
    with torch.autocast("cpu", torch.bfloat16):
        value = LOSSES[name](logits, rows % 7, rows % 2, c)
        read_out = LOSSES[name].read_out(logits, c)
    value.mean().backward()
    assert value.dtype == torch.float32
    assert all(tensor.isfinite().all() for tensor in (value, logits.grad, *read_out))
    assert all(((p >= 0) & (p <= 1)).all() for p in (read_out.confidence, read_out.expert_accuracy))


def risk_minimiser(loss, class_probabilities, expert_accuracy, c):
    k = len(class_probabilities)

    def risk(point):
        logits = torch.tensor(point, requires_grad=True)
        values = loss(logits.expand(k, -1), torch.arange(k), torch.tensor(np.full(k, expert_accuracy)), c)
        total = values @ torch.tensor(class_probabilities)
        total.backward()
        return total.item(), logits.grad.numpy()

    # The minimum over classes gives the _plus losses a basin for each class, so start in every one.
    runs = [minimize(risk, start, jac=True, method="BFGS", options={"gtol": 1e-9}) for start in np.eye(k, k + 1)]
    return torch.tensor(min(runs, key=lambda run: run.fun).x[None])


@pytest.mark.parametrize("name", DEFERRING)
@settings(max_examples=5, derandomize=True, deadline=None)
@given(
    weights=st.lists(st.integers(1, 20), min_size=2, max_size=4, unique=True),
    expert_accuracy=st.floats(0.05, 0.95),
    c=st.floats(0, 0.6),
)
def test_the_read_out_at_the_risk_minimiser_is_the_truth(name, weights, expert_accuracy, c):
    truth = np.array(weights) / sum(weights)
    found = LOSSES[name].read_out(risk_minimiser(LOSSES[name], truth, expert_accuracy, c), c)
    assert found.probabilities.argmax() == truth.argmax()
    assert found.confidence.item() == pytest.approx(truth.max(), abs=1e-7)
    assert found.expert_accuracy.item() == pytest.approx(expert_accuracy, abs=1e-7)
    assert found.gain.item() == pytest.approx(expert_accuracy - truth.max(), abs=1e-7)


@pytest.mark.parametrize("name", [name for name in DEFERRING if name != "sova"])
@settings(max_examples=20, derandomize=True, deadline=None)
@given(classes=st.integers(2, 30), scale=st.floats(0.1, 10), c=st.floats(0, 0.9), seed=st.integers(0, 1000))
def test_gain_passes_c_exactly_when_the_defer_logit_is_largest(name, classes, scale, c, seed):
    logits = scale * torch.randn(500, classes + 1, generator=torch.Generator().manual_seed(seed))
    gain = LOSSES[name].read_out(logits, c).gain
    clear = (gain - c).abs() > 1e-6
    assert clear.any()
    assert torch.equal((gain > c)[clear], (logits.argmax(1) == classes)[clear])
