"""--precision, on tinted squares."""

import io
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from model_store.errors import DeferralError
from model_store.runtime import Runtime
from model_store.store import Store
from training import evaluate
from training.config import FitConfig
from training.data import DataOptions, encoded_array, load_dataset
from training.fit import main
from training.fitting.pipeline import fit

CLASSES = ["red", "green", "blue"]
EXPERT = "specialist:2:0.9"
UNCALIBRATED = ["--rule", "chow", "--calibration", "none"]  # Such a graph is quicker to export.


def squares(path, test_rows=None):
    """`test_rows` is a colour to paint them all."""
    random, rows = np.random.default_rng(0), []
    for index, split in enumerate(["train"] * 60 + ["validation"] * 30 + ["test"] * 30):
        pixels = random.integers(100, size=(16, 16, 3)) + 40 * np.eye(3)[index % 3]
        if test_rows and split == "test":
            pixels[1:] = test_rows
        Image.fromarray(pixels.astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        rows.append({"image": file.getvalue(), "label": CLASSES[index % 3], "split": split})
    pd.DataFrame(rows).to_parquet(path)
    return str(path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return squares(tmp_path_factory.mktemp("data") / "squares.parquet")


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 1.0}
    timm.models.save_for_hf(model, folder, model_config={"label_names": CLASSES}, safe_serialization=True)
    return f"timm:local-dir:{folder}"


def own_classifier(path, batch="N", spare=0.0, scale=1.0):
    """Names the strongest colour. `spare` fills a channel that it ignores, and so stretches that layer's range."""
    weights = {
        "kernel": scale * np.eye(4, 3).reshape(4, 3, 1, 1),
        "bias": np.array([0, 0, 0, spare]),
        "dense": 20 * np.eye(4, 3),
    }
    nodes = [
        helper.make_node("Conv", ["input", "kernel", "bias"], ["maps"]),
        helper.make_node("GlobalAveragePool", ["maps"], ["means"]),
        helper.make_node("Flatten", ["means"], ["flat"]),
        helper.make_node("MatMul", ["flat", "dense"], ["logits"]),
    ]
    graph = helper.make_graph(
        nodes,
        "theirs",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [batch, 3, 16, 16])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, 3])],
        [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return ["--base", str(path), "--base-classes", ",".join(CLASSES)]


def published(folder, *flags):
    main([*flags, "--store", str(folder / "models"), "--device", "cpu"])
    return Store(folder / "models").open("default")


def kernels(bundle, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 3
    onnxruntime.InferenceSession(bundle.model_path, options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load(folder / "optimised.onnx").graph.node)


def assert_figures_are_the_served_graphs(bundle, data, tolerance):
    dataset = load_dataset(DataOptions(data=data), classes=bundle.manifest.classes)
    test = dataset.rows("test")
    scores = Runtime(bundle.model_path, "cpu").score(encoded_array(dataset, bundle.manifest.input)[test])
    figures = bundle.manifest.held_out
    assert figures.model_accuracy == np.mean(scores.labels == dataset.labels[test])
    assert figures.gain_percentiles == pytest.approx(np.percentile(scores.gain, np.arange(101)), abs=tolerance)


def test_a_network_trained_end_to_end_runs_in_integers_throughout_and_can_be_evaluated(tmp_path, data, capsys):
    flags = ["--data", data, "--expert", EXPERT, "--arch", "resnet8", "--epochs", "8", "--batch-size", "15"]
    bundle = published(tmp_path, *flags, "--precision", "int8")
    assert bundle.manifest.precision == "int8"
    assert bundle.manifest.held_out.model_accuracy > 0.9
    assert "points of accuracy against fp32 on 30 test rows" in capsys.readouterr().out
    assert_figures_are_the_served_graphs(bundle, data, 1e-4)
    found = kernels(bundle, tmp_path)
    assert (found["QuantizeLinear"], found["DequantizeLinear"], found["QLinearAdd"]) == (1, 1, 3)
    assert not {"Conv", "FusedConv", "BatchNormalization"} & set(found)
    evaluate.main(["--store", str(tmp_path / "models"), "--html", str(tmp_path / "report.html")])
    assert "changed since the fit" not in capsys.readouterr().out


@pytest.mark.parametrize(("precision", "kind"), [("int8", TensorProto.INT8), ("fp16", TensorProto.FLOAT16)])
def test_a_frozen_backbone_is_lowered_and_the_rest_is_not(tmp_path, data, pretrained, precision, kind):
    flags = ["--data", data, "--expert", EXPERT, "--arch", pretrained, "--freeze", "--epochs", "3"]
    bundle = published(tmp_path, *flags, "--precision", precision, "--max-accuracy-loss", "100")
    weights = onnx.load(bundle.model_path).graph.initializer
    assert {each.name.partition("/")[0] for each in weights if each.data_type == kind} == {"backbone"}
    assert_figures_are_the_served_graphs(bundle, data, 1e-3)


def test_int8_weights_use_seven_bits_and_its_ranges_owe_nothing_to_test_rows(tmp_path, data, pretrained):
    settings = {"expert": EXPERT, "precision": "int8", "max_accuracy_loss": 100, "device": "cpu"}
    settings |= {"arch": pretrained, "freeze": True, "epochs": 1}  # Its exported graph is cached by now.
    one, other = (
        fit(FitConfig(data=DataOptions(data=table), **settings), Store("unused")).network.backbone.graph
        for table in (data, squares(tmp_path / "white.parquet", test_rows=255))
    )
    assert one == other
    weights = [numpy_helper.to_array(each) for each in one.graph.initializer if each.data_type == TensorProto.INT8]
    assert max(np.abs(each.astype(int)).max() for each in weights) == 64


def test_a_large_loss_publishes_nothing_unless_it_is_allowed(tmp_path, data):
    flags = [*own_classifier(tmp_path / "own.onnx", spare=1e4), "--data", data, "--expert", EXPERT]
    with pytest.raises(SystemExit, match=r"int8 loses 66\.67 points of accuracy on 90 validation rows"):
        published(tmp_path, *flags, "--precision", "int8")
    assert not list(tmp_path.glob("models/**/*.onnx"))
    bundle = published(tmp_path, *flags, "--precision", "int8", "--max-accuracy-loss", "70")
    assert_figures_are_the_served_graphs(bundle, data, 1e-4)
    # Calibrated on fp32's outputs, which are always right, it would be sure of itself.
    assert Runtime(bundle.model_path, "cpu").score(np.zeros((1, 16, 16, 3), np.uint8)).confidence < 0.5


def test_the_loss_on_test_rows_is_reported_and_decides_nothing(tmp_path, capsys):
    # Past the range of the other rows, every colour is clipped to the same value.
    flags = ["--data", squares(tmp_path / "bright.parquet", test_rows=(200, 255, 200)), "--expert", EXPERT]
    table = pd.read_parquet(flags[1])
    table.assign(label=table.label.where(table.split != "test", "green")).to_parquet(flags[1])
    published(tmp_path, *own_classifier(tmp_path / "own.onnx"), *flags, "--precision", "int8", *UNCALIBRATED)
    output = capsys.readouterr().out
    assert "loses 0.00 points of accuracy against fp32 on 90 validation rows" in output
    assert float(output.partition("30 test rows: 100.00% to ")[2].partition("%")[0]) < 90


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fp16_needs_no_data(tmp_path, capsys, device):
    bundle = published(tmp_path, *own_classifier(tmp_path / "own.onnx"), "--precision", "fp16")
    assert "the accuracy that fp16 loses wasn't measured" in capsys.readouterr().out
    colours = np.broadcast_to(25 * np.eye(3, dtype=np.uint8)[:, None, None], (3, 16, 16, 3))
    expected = torch.softmax(20 * 25 / 255 * torch.eye(3), 1).numpy()
    assert Runtime(bundle.model_path, device).score(colours).probabilities == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(
    ("form", "cause"), [({"batch": 1}, "with the batch size left open"), ({"scale": 6e4}, "overflows in fp16")]
)
def test_a_classifier_that_can_not_be_lowered_is_refused(tmp_path, form, cause):
    with pytest.raises(SystemExit, match=cause):
        published(tmp_path, *own_classifier(tmp_path / "own.onnx", **form), "--precision", "fp16")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"precision": "int8", "base": "timm:resnet18", "data": None}, "add --data"),
        ({"precision": "fp16"}, "--arch linear has none"),
        ({"precision": "int8", "arch": "mlp", "data": DataOptions(data="synthetic")}, "is for images"),
        ({"max_accuracy_loss": 1}, "goes with --precision"),
    ],
)
def test_what_can_not_work_is_refused_before_training(settings, cause):
    with pytest.raises(DeferralError, match=cause):
        fit(FitConfig(**settings), Store("unused"))
