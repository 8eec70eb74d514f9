from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

from model_store.errors import DeviceError
from model_store.runtime import OUTPUTS, Runtime
from model_store.runtime.fixed_batches import fixed_lengths, fixed_sizes
from tests.kit.bundles import CLASSES, IMAGE, ROW, graph
from tests.kit.padding import padded_scorer
from training.export.onnx_file import with_trimming
from training.networks.onnx_graphs import IR_VERSION, OPSET

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def saved(folder, spec=IMAGE):
    onnx.save(graph(spec, CLASSES), folder / "model.onnx")
    return folder / "model.onnx"


def batch(rows, spec=IMAGE):
    return np.random.default_rng(rows).integers(250, size=(rows, *spec.shape)).astype(spec.dtype)


def assert_same(found, expected):
    for name in OUTPUTS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-5, strict=True)


@pytest.mark.parametrize(("largest", "sizes"), [(1, [1]), (4, [1, 4]), (5, [1, 4, 5]), (32, [1, 4, 16, 32])])
def test_there_are_few_sizes_and_the_largest_is_as_asked(largest, sizes):
    assert fixed_sizes(largest) == sizes


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("spec", [IMAGE, ROW], ids=["image", "row"])
def test_padded_batches_of_any_length_score_as_plain_ones_and_outlast_later_runs(tmp_path, spec, device):
    model = saved(tmp_path, spec)
    plain, padded = Runtime(model, "cpu"), padded_scorer(model, device, max_batch=6)
    batches = [batch(rows, spec) for rows in range(20, 0, -1)]
    for each, scores in zip(batches, [padded(each) for each in batches], strict=True):
        assert_same(scores, plain.score(each))
    assert padded(batch(0, spec)).probabilities.shape == (0, len(CLASSES))


@pytest.mark.parametrize("device", DEVICES)
def test_callers_at_once_each_get_their_own_scores(tmp_path, device):
    model = saved(tmp_path)
    plain, padded = Runtime(model, "cpu"), padded_scorer(model, device)
    batches = np.split(batch(900), 300)
    with ThreadPoolExecutor(4) as pool:
        for each, scores in zip(batches, pool.map(padded, batches), strict=True):
            assert_same(scores, plain.score(each))


def test_each_session_is_warmed_and_only_ever_sees_its_own_size(tmp_path, monkeypatch):
    runs, run = [], onnxruntime.InferenceSession.run_with_iobinding

    def recorded(session, binding):
        run(session, binding)
        runs.append((id(session), binding.get_outputs()[0].shape()[0]))

    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", recorded)
    score = padded_scorer(saved(tmp_path), max_batch=8)
    for rows in (2, 5, 17):
        score(batch(rows))
    assert [size for _, size in runs] == [1, 4, 8, 4, 8, 8, 8, 1]
    assert len(set(runs)) == len(dict(runs)) == 3


@pytest.mark.parametrize(
    ("most", "lengths"), [(24, [24]), (32, [32]), (40, [32, 40]), (256, [32, 128, 256]), (512, [32, 128, 512])]
)
def test_there_are_few_lengths_and_the_longest_is_the_models_limit(most, lengths):
    assert fixed_lengths(most) == lengths


@pytest.mark.parametrize("device", DEVICES)
def test_a_text_runs_at_the_next_fixed_length_whatever_its_neighbours(tmp_path, monkeypatch, device):
    # Its confidence is the number of tokens that it was run at, and its gain the text's first token.
    encoder = onnx.parser.parse_model(f"""
        <ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>
        g (int32[N, columns] texts)
            => (float[N, 1] probabilities, float[N] confidence, float[N] expert_accuracy, float[N] gain)
        <int64 one = {{1}}, int64[1] axis = {{1}}> {{
            values = Cast<to=1>(texts)
            gain = Gather<axis=1>(values, one)
            probabilities = Unsqueeze(gain, axis)
            expert_accuracy = Sub(gain, gain)
            columns = Shape<start=1>(texts)
            tokens = Sub(columns, one)
            length = Cast<to=1>(tokens)
            confidence = Add(expert_accuracy, length)
        }}
    """)
    onnx.save(with_trimming(encoder, 1 + 200), tmp_path / "model.onnx")
    shapes, run = [], onnxruntime.InferenceSession.run_with_iobinding

    def recorded(session, binding):
        run(session, binding)
        lengths = binding.copy_outputs_to_cpu()[1]
        shapes.append((len(lengths), lengths[0]))

    monkeypatch.setattr(onnxruntime.InferenceSession, "run_with_iobinding", recorded)
    score = padded_scorer(tmp_path / "model.onnx", device, max_batch=4)
    warmed, texts = set(shapes), np.zeros((11, 1 + 200), np.int32)
    texts[:, 0], texts[:, 1] = [33, 1, -200, 32, 128, 129, 5, 6, 7, 8, 9], range(11)
    scores = score(texts)
    assert scores.confidence.tolist() == [128, 32, 200, 32, 128, 200, 32, 32, 32, 32, 32]
    assert scores.gain.tolist() == list(range(11))
    assert score(texts[1:2]).confidence.tolist() == [32]
    assert len(score(texts[:0]).gain) == 0
    assert set(shapes) == warmed
    # On a CPU, each is padded to a multiple of 4, whatever else is in its batch.
    padded = [36, 4, 200, 32, 128, 132, 8, 8, 8, 8, 12]
    assert Runtime(tmp_path / "model.onnx", "cpu").score(texts).confidence.tolist() == padded


@pytest.mark.parametrize("wrong", [batch(2)[:, :1], batch(2).astype(np.float32)], ids=["shape", "type"])
def test_padding_does_not_hide_a_wrong_batch(tmp_path, wrong):
    with pytest.raises(ValueError, match=r"a row must be uint8 \(4, 4, 3\)"):
        padded_scorer(saved(tmp_path))(wrong)


def test_with_no_driver_cuda_fails_and_auto_says_why_it_chose_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr("model_store.runtime.cuda.driver_present", lambda: False)
    with pytest.raises(DeviceError, match="--device cuda can't be used"):
        Runtime(saved(tmp_path), "cuda")
    runtime = Runtime(saved(tmp_path), "auto")
    assert (runtime.device, runtime.device_reason.partition(":")[0]) == ("cpu", "CUDA can't be used")


@pytest.mark.gpu
def test_auto_chooses_cuda_where_it_works(tmp_path):
    assert Runtime(saved(tmp_path), "auto").device == "cuda"


TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets=3, nodes_treeids=[0], nodes_nodeids=[0], nodes_featureids=[0],
    nodes_modes=["LEAF"], nodes_values=[0.0], nodes_truenodeids=[0], nodes_falsenodeids=[0],
    target_treeids=[0], target_nodeids=[0], target_ids=[0], target_weights=[1.0]>"""
INT8 = "q, scale, zero = DynamicQuantizeLinear(input) out = DequantizeLinear(q, scale, zero)"
ROW_BY_ROW = f"""rows = Unsqueeze(input, one)
    each = Scan<num_scan_inputs=1, body = g (float[1, 3] row) => (float[1, 3] leaf) {{ leaf = {TREE}(row) }}>(rows)
    out = Squeeze(each, one)"""


@pytest.mark.parametrize(
    ("nodes", "trait"),
    [
        (INT8, "is int8"),
        (f"out = {TREE}(input)", "has trees"),
        (ROW_BY_ROW, "has trees"),
        ("out = Neg(input)", None),
        (f"normal = LayerNormalization(input, input) out = {TREE}(normal)", None),
    ],
    ids=["int8", "trees", "trees in a loop", "neither", "trees beside an encoder"],
)
def test_auto_keeps_int8_and_trees_off_a_card(tmp_path, monkeypatch, nodes, trait):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17, "ai.onnx.ml": 3]>
        g (float[N, 3] input) => (float[N, 3] out) <int64[1] one = {{1}}> {{ {nodes} }}
    """)
    onnx.save(model, path := tmp_path / "model.onnx")
    monkeypatch.setattr("model_store.runtime._usable_card", lambda: "card")
    monkeypatch.setattr("model_store.runtime._on_cuda", Mock())
    runtime = Runtime(path, "auto")
    assert runtime.device == ("cpu" if trait else "cuda")
    assert (trait or "CUDA works") in runtime.device_reason
    assert Runtime(path, "cuda").device == "cuda"
