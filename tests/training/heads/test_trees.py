import numpy as np
import onnxruntime
import pytest
import torch

from model_store.errors import DeferralError
from model_store.inputs import RowSpec
from model_store.inputs.feature import Feature
from training.export.onnx_file import export
from training.heads import HEADS, Task
from training.networks.features import own_tokenizer
from training.networks.network import Layout

SPEC = RowSpec(
    features=(
        Feature(name="amount"),
        Feature(name="close"),
        Feature(name="gappy"),
        Feature(name="town", categories=tuple(f"town {number}" for number in range(60))),
    )
)


def table(rows, classes, seed=0):
    """The class goes by a step, a set of towns, a gap, and two numbers with no float32 between them."""
    random = np.random.default_rng(seed)
    close = np.float32(1) + np.finfo(np.float32).eps * random.integers(4, size=rows)
    gappy = np.where(random.random(rows) < 0.3, np.nan, random.normal(size=rows))
    x = np.stack([random.integers(-50, 50, rows), close, gappy, random.integers(60, size=rows)], 1).astype(np.float32)
    votes = 1 * (x[:, 0] > 10) + (x[:, 1] > np.unique(x[:, 1])[1]) + np.isnan(x[:, 2]) + (x[:, 3] % 3 == 0)
    return torch.from_numpy(x), torch.from_numpy(votes * classes // 5)


def fitted(x, y, classes, **changes):
    task = Task(SPEC, Layout(fields=4), classes, 0, torch.device("cpu"), **changes)
    (layer,) = HEADS["trees"].fit(task, x, y, HEADS["trees"].settings(task)[-1:])
    return layer


@pytest.mark.parametrize("classes", [2, 5])
def test_the_graph_scores_as_the_fit_does_on_splits_gaps_and_unseen_categories(tmp_path, classes):
    layer, (x, y) = fitted(*table(3000, classes), classes), table(500, classes, seed=1)
    assert (layer(x).argmax(1) == y).float().mean() > 0.95
    x[:50, 0] += 0.5
    x[50:70, 0], x[70:90, 3], x[90:110, 3], x[110], x[111, :3] = torch.nan, -1, torch.nan, torch.nan, 3e38
    export(layer, SPEC, tmp_path / "model.onnx", ["scores"])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    for rows in (x, x[:1]):
        np.testing.assert_allclose(session.run(None, {"input": rows.numpy()})[0], layer(rows), atol=1e-4)


def test_a_rule_may_join_a_word_and_a_field(tmp_path):
    random = np.random.default_rng(0)
    refund, (x, _) = random.random(800) < 0.5, table(800, 2)
    texts = [" ".join(["please"] * random.integers(5) + ["refund" if each else "card"]) for each in refund]
    text, y = own_tokenizer(texts), (torch.from_numpy(refund) == (x[:, 0] > 0)).long()
    x = torch.cat([torch.tensor(np.stack([text.encode(each) for each in texts])), x], 1)
    layout = Layout(tokens=text.shape[0], fields=4)
    task = Task(SPEC, layout, 2, 0, torch.device("cpu"))
    (layer,) = HEADS["trees"].fit(task, x[:600], y[:600], HEADS["trees"].settings(task)[-1:])
    assert (layer(x[600:]).argmax(1) == y[600:]).float().mean() > 0.9
    x[0, 1] = 50_000  # A token that training never saw.
    columns = RowSpec(features=tuple(Feature(name=str(number)) for number in range(x.shape[1])))
    export(layer, columns, tmp_path / "model.onnx", ["scores"])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"input": x.numpy()})[0], layer(x), atol=1e-4)


def test_a_gap_that_training_never_saw_counts_as_a_usual_value():
    x, _ = table(500, 2)
    x[:, 0] += 50
    layer = fitted(x, (x[:, 0] < 10).long(), 2)
    x[:, 0] = torch.nan
    assert not layer(x).argmax(1).any()


@pytest.mark.parametrize(("rows", "classes"), [(2, 2), (5, 3), (30, 2), (30, 100), (400, 100)])
def test_few_rows_and_absent_classes_give_moderate_scores(rows, classes):
    x, y = table(400, classes)
    scores = fitted(x[:rows], y[:rows], classes)(x)
    assert scores.shape == (400, classes)
    assert scores.abs().max() < 25
    assert set(scores.argmax(1).tolist()) <= set(y[:rows].tolist())


def test_a_seed_repeats_the_fit():
    x, y = table(300, 3)
    assert torch.equal(fitted(x, y, 3)(x), fitted(x, y, 3)(x))


def test_the_fit_gives_up_when_its_time_runs_out():
    def check_time():
        raise DeferralError("the time ran out")

    with pytest.raises(DeferralError, match="ran out"):
        fitted(*table(300, 2), 2, check_time=check_time)
