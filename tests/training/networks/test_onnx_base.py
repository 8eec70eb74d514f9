"""--base FILE.onnx, with graphs in the forms that common exporters write."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from model_store.errors import DeferralError
from model_store.runtime import Runtime
from model_store.store import Store
from training.config import FitConfig
from training.fit import main
from training.fitting.pipeline import fit

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(256, size=(40, 4, 5, 3), dtype=np.uint8)
WEIGHTS = RANDOM.normal(size=(60, 3)).astype(np.float32) / 4
MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.4)
IMAGE_FLAGS = {"base_classes": ("ox", "cat", "dog"), "base_mean": MEAN, "base_std": STD}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))


def save(path, nodes, shape, outputs, weights, opsets):
    given = [helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)]
    graph = helper.make_graph(
        nodes, "theirs", given, outputs, [numpy_helper.from_array(v, k) for k, v in weights.items()]
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()], ir_version=8), path
    )
    return str(path)


def image_classifier(path, shape, opset=17, last="Identity", built_in_batch=-1):
    nodes = [
        helper.make_node("Reshape", ["input", "flat"], ["x"]),
        helper.make_node("MatMul", ["x", "weights"], ["logits"]),
        helper.make_node(last, ["logits"], ["probabilities"]),
    ]
    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [shape[0], 3])
    return save(path, nodes, shape, [output], {"flat": np.array([built_in_batch, 60]), "weights": WEIGHTS}, {"": opset})


def sklearn_classifier(path, labels):
    text = isinstance(labels[0], str)
    linear = {"coefficients": WEIGHTS[:2].T.ravel().tolist(), "intercepts": [0.0] * 3, "post_transform": "SOFTMAX"}
    linear["classlabels_strings" if text else "classlabels_ints"] = labels
    keys = {"classlabels_strings" if text else "classlabels_int64s": labels}
    nodes = [
        helper.make_node("LinearClassifier", ["input"], ["label", "scores"], domain="ai.onnx.ml", **linear),
        helper.make_node("ZipMap", ["scores"], ["output_probability"], domain="ai.onnx.ml", **keys),
    ]
    kind = TensorProto.STRING if text else TensorProto.INT64
    maps = helper.make_sequence_type_proto(helper.make_map_type_proto(kind, helper.make_tensor_type_proto(1, [])))
    outputs = [helper.make_tensor_value_info("label", kind, [None]), helper.make_value_info("output_probability", maps)]
    return save(path, nodes, [None, 2], outputs, {}, {"ai.onnx.ml": 1, "": 9})


def wrap(base, **flags):
    return fit(FitConfig(base=base, data=None, device="cpu", **flags), Store("unused"))


def their_probabilities(channels_first):
    x = (PIXELS / 255 - MEAN) / STD
    logits = (x.transpose(0, 3, 1, 2) if channels_first else x).reshape(len(x), -1) @ WEIGHTS
    return torch.tensor(logits).softmax(1).numpy()


@pytest.mark.parametrize(
    ("shape", "opset", "last"),
    [(["N", 3, 4, 5], 9, "Softmax"), ([None, 4, 5, 3], 13, "Identity"), ([1, 4, 5, 3], 21, "LogSoftmax")],
)
def test_any_layout_opset_and_kind_of_score_gives_their_probabilities(shape, opset, last, tmp_path):
    model = wrap(image_classifier(tmp_path / "m.onnx", shape, opset, last), **IMAGE_FLAGS)
    found = model.gain_head(model.network.backbone(torch.tensor(PIXELS))).probabilities
    np.testing.assert_allclose(found, their_probabilities(shape[1] == 3), atol=1e-4)


@pytest.mark.parametrize("opset", [11, 22])
def test_a_classifier_for_one_image_at_a_time_becomes_a_bundle_with_no_data(opset, tmp_path):
    base = image_classifier(tmp_path / "m.onnx", [1, 3, 4, 5], opset, built_in_batch=1)
    bundle = wrap(base, **IMAGE_FLAGS).publish(Store(tmp_path / "models"), "big")
    assert bundle.manifest.classes == ("ox", "cat", "dog")
    assert (Runtime(bundle.model_path, "cpu").score(PIXELS).labels == their_probabilities(True).argmax(1)).all()


@pytest.mark.parametrize(
    ("labels", "rule"), [(["ox", "cat", "dog"], "rejector"), ([7, 3, 5], "chow --calibration none")]
)
def test_a_scikit_learn_classifier_keeps_its_labels(labels, rule, tmp_path):
    base = sklearn_classifier(tmp_path / "m.onnx", labels)
    rows = np.random.default_rng(1).normal(size=(200, 2)).astype(np.float32)
    rows[0] = 0  # A tie.
    theirs = onnxruntime.InferenceSession(base, providers=["CPUExecutionProvider"]).run(["label"], {"input": rows})[0]
    truth = np.where(rows[:, 0] > 1, labels[0], theirs)
    table = {"b": rows[:, 1], "note": "text", "a": rows[:, 0], "label": truth, "expert": truth}
    pd.DataFrame(table).to_csv(tmp_path / "rows.csv")
    main(f"--base {base} --base-features a b --data {tmp_path}/rows.csv --rule {rule} --store {tmp_path}".split())
    bundle = Store(tmp_path).open("default")
    runtime = Runtime(bundle.model_path, "cpu")
    assert [bundle.manifest.classes[label] for label in runtime.score(rows).labels] == list(map(str, theirs))
    np.testing.assert_allclose(runtime.score(np.full((1, 2), np.nan, np.float32)).probabilities, 1 / 3, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "flags", "message"),
    [
        (["N", 3, 4, 5], "", "doesn't name its classes"),
        (["N", 3, 4, 5], "--base-classes a b", "gives 3 scores for a row, and 2 classes"),
        (["N", 3, 4, 5], "--base-classes a,b,A", "'a' is among the classes 2 times"),
        (["N", 3, 4, 5], "--base-classes a b c --base-mean 1 2", "one for each of 3 channels"),
        (["N", 3, 4, 5], "--base-classes a b c --base-std 0", "--base-std 0: input should be greater than 0"),
        (["N", 3, 4, 5], "--base-classes a b c --base-output x", "outputs of floats are 'probabilities'"),
        (["N", 3, "H", "W"], "--base-classes a b c", "choose one with --image-size"),
        ([8, 3, 4, 5], "--base-classes a b c", "N left open or 1"),
        (["N", 60], "--base-classes a b c", "takes 60 features, and 0 were found"),
    ],
)
def test_a_classifier_that_cant_be_used_says_why(shape, flags, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["--base", image_classifier(tmp_path / "m.onnx", shape), "--store", str(tmp_path), *flags.split()])


def test_a_batch_size_that_is_built_in_but_not_declared_is_refused(tmp_path):
    base = image_classifier(tmp_path / "m.onnx", ["N", 3, 4, 5], built_in_batch=1)
    with pytest.raises(SystemExit, match="batch size is built in"):
        main(["--base", base, "--base-classes", "a,b,c", "--store", str(tmp_path)])


def row_classifier(path, weights, *steps, shape=("N", "K")):
    """The steps follow a linear layer."""
    nodes = [helper.make_node("MatMul", ["input", "weights"], ["0"])]
    nodes += [helper.make_node(step, [str(index)], [str(index + 1)]) for index, step in enumerate(steps)]
    output = helper.make_tensor_value_info(str(len(steps)), TensorProto.FLOAT, shape)
    return save(path, nodes, ["N", 2], [output], {"weights": np.array(weights, np.float32)}, {"": 17})


def probabilities_of(model, row):
    return model.gain_head(model.network.backbone(torch.tensor([row], dtype=torch.float32))).probabilities[0].numpy()


ROW_FLAGS = {"base_classes": ("no", "yes"), "base_features": ("a", "b")}
ODDS = np.log(99)


@pytest.mark.parametrize(
    ("weights", "steps", "reading"),
    [
        ([[1], [0]], ["Sigmoid"], "probabilities of the second class"),
        ([1, 0], ["Sigmoid"], "probabilities of the second class"),
        ([[1], [0]], [], "logits of the second class"),
        ([[-1, 1], [0, 0]], ["Sigmoid"], "probabilities"),
        ([[0, 1], [0, 0]], ["Softmax"], "probabilities"),
        ([[0, 1], [0, 0]], ["LogSoftmax"], "logits"),
    ],
)
def test_each_form_of_score_is_told_apart_and_named(weights, steps, reading, tmp_path, capsys):
    model = wrap(row_classifier(tmp_path / "m.onnx", weights, *steps, shape=None), **ROW_FLAGS)
    assert f"read as {reading}, judging by 256 generated rows" in capsys.readouterr().out
    assert probabilities_of(model, [ODDS, 0]) == pytest.approx([0.01, 0.99], abs=1e-4)
    assert probabilities_of(model, [-ODDS, 0]) == pytest.approx([0.99, 0.01], abs=1e-4)


def test_probabilities_are_known_for_such_though_noise_gives_nan(tmp_path, capsys):
    base = row_classifier(tmp_path / "m.onnx", [[-1, 0], [0, -1]], "Log", "Softmax")
    rows = -np.random.default_rng(0).uniform(1, 100, (40, 2))
    labels = np.where(rows[:, 1] < rows[:, 0], "yes", "no")
    pd.DataFrame({"a": rows[:, 0], "b": rows[:, 1], "label": labels, "expert": labels}).to_csv(tmp_path / "rows.csv")
    flags = f"--base {base} --base-classes no yes --data {tmp_path}/rows.csv --calibration none --rule chow"
    main([*flags.split(), "--store", str(tmp_path)])
    assert "read as probabilities, judging by 32 rows of the data" in capsys.readouterr().out
    scores = Runtime(Store(tmp_path).open("default").model_path, "cpu").score(np.array([[-1, -99]], np.float32))
    assert scores.confidence == pytest.approx(0.99, abs=1e-4)


def test_the_flag_overrides_the_reading_unless_it_is_impossible(tmp_path, capsys):
    base = row_classifier(tmp_path / "m.onnx", [[0, 1], [0, 0]], "Softmax")
    model = wrap(base, base_scores="logits", **ROW_FLAGS)
    assert probabilities_of(model, [ODDS, 0])[1] == pytest.approx(0.727, abs=1e-3)
    assert "read as logits, as --base-scores says.\nWarning: its scores add up" in capsys.readouterr().out
    with pytest.raises(DeferralError, match="--base-scores probabilities doesn't suit"):
        wrap(row_classifier(tmp_path / "m.onnx", [[0, 1], [0, 0]]), base_scores="probabilities", **ROW_FLAGS)


def test_a_classifier_whose_labels_depend_on_the_batch_is_refused(tmp_path):
    nodes = [
        helper.make_node("ReduceMean", ["input"], ["mean"], axes=[0]),
        helper.make_node("Mul", ["mean", "two"], ["twice"]),
        helper.make_node("Sub", ["input", "twice"], ["logits"]),
    ]
    output = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["N", 2])
    base = save(tmp_path / "m.onnx", nodes, ["N", 2], [output], {"two": np.float32(2)}, {"": 17})
    with pytest.raises(SystemExit, match=r"label differs from that of .* on \d+ of 256 generated rows"):
        main(f"--base {base} --base-classes no yes --base-features a b --store {tmp_path}/models".split())
    assert not list(tmp_path.glob("models/**/*.onnx"))


@pytest.mark.parametrize(("order", "channels"), [([0, 1, 2, 3], 3), ([0, 3, 1, 2], 3), ([0, 1, 2, 3], 1)])
def test_an_open_channel_axis_is_found_by_running_the_graph(order, channels, tmp_path):
    nodes = [
        helper.make_node("Transpose", ["input"], ["planes"], perm=order),
        helper.make_node("Conv", ["planes", "kernel"], ["maps"]),
        helper.make_node("GlobalAveragePool", ["maps"], ["logits"]),
    ]
    output, kernel = helper.make_tensor_value_info("logits", TensorProto.FLOAT, None), 8 * WEIGHTS[:channels]
    base = save(tmp_path / "m.onnx", nodes, list("nchw"), [output], {"kernel": kernel.T[..., None, None]}, {"": 14})
    model = wrap(base, base_classes=("ox", "cat", "dog"), image_size=4)
    pixels = PIXELS[:, :, :4]
    seen = pixels if channels == 3 else pixels @ np.array([[0.299], [0.587], [0.114]])
    found = model.gain_head(model.network.backbone(torch.tensor(pixels))).probabilities
    np.testing.assert_allclose(found, torch.tensor(seen.mean((1, 2)) / 255 @ kernel).softmax(1), atol=2e-3)


def test_a_label_from_the_graphs_own_threshold_is_kept(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["input", "weights"], ["logit"]),
        helper.make_node("Sigmoid", ["logit"], ["score"]),
        helper.make_node("Greater", ["score", "threshold"], ["over"]),
        helper.make_node("Cast", ["over"], ["label"], to=TensorProto.INT64),
    ]
    kinds = {"label": TensorProto.INT64, "score": TensorProto.FLOAT}
    outputs = [helper.make_tensor_value_info(name, kind, ["N", 1]) for name, kind in kinds.items()]
    weights = {"weights": np.float32([[1], [0]]), "threshold": np.float32(0.2)}
    model = wrap(save(tmp_path / "m.onnx", nodes, ["N", 2], outputs, weights, {"": 17}), **ROW_FLAGS)
    assert [probabilities_of(model, [logit, 0]).argmax() for logit in (-2, -1, 1)] == [0, 1, 1]
