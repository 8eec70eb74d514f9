"""Tiny transformers in int8: what they become, how close they stay, and what the cache keeps."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
import torch
import transformers

from tests.kit.language_models import messages, save_model, save_table
from training.data import DataOptions, encoded_array, load_dataset
from training.export import layers, precision
from training.export.attention import fuse_attention
from training.export.onnx_file import backbone_graph
from training.export.precision import lowered
from training.export.quantization import as_int8
from training.networks import new_network, text_network
from training.networks.onnx_base.file import cpu_session

ROWS = np.arange(300)


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    return load_dataset(DataOptions(data=save_table(tmp_path_factory.mktemp("data") / "texts.csv", messages(360))))


def encoder(folder, architecture="BertModel"):
    return text_network(save_model(folder, architecture), 3, defer_logit=False, freeze=True)


def run(graph, rows):
    return cpu_session(graph).run(None, {"input": rows})[0]


def assert_fused_and_close(graph, backbone, rows):
    found = Counter(node.op_type for node in graph.graph.node)
    assert (found["MatMulIntegerToFloat"], found["QuantizeLinear"], found["MultiHeadAttention"]) == (6, 4, 1)
    assert not {"MatMul", "Softmax"} & set(found)
    with torch.no_grad():
        wanted = backbone(torch.tensor(rows)).numpy()
    assert np.linalg.norm(run(graph, rows) - wanted) < 0.05 * np.linalg.norm(wanted - wanted.mean(0))


@pytest.mark.parametrize("architecture", ["BertModel", "MPNetModel"])
def test_an_encoder_stays_close_in_a_padded_batch_and_a_text_owes_nothing_to_its_batch(tmp_path, texts, architecture):
    network = encoder(tmp_path, architecture)
    quick, rows = lowered(network, "int8", texts, ROWS, 0).backbone, np.array(encoded_array(texts, network.spec)[300:])
    assert len(set(rows[:, 0] % 4)) > 1
    assert {each.key: each.value for each in quick.graph.metadata_props}["token_step"] == "4"
    assert_fused_and_close(quick.graph, network.backbone, rows)
    alone = np.concatenate([quick.outputs(row[None]) for row in rows])
    assert quick.outputs(rows) == pytest.approx(alone, abs=1e-6)


def test_a_vision_transformer_loses_its_empty_mask_and_keeps_its_patches_in_fp32(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "_LARGE", 100)  # So that its weights are handled as a real one's are.
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 1, "patch_size": 8}
    config = transformers.Dinov2Config(image_size=32, initializer_range=0.1, layerscale_value=0.3, **sizes)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(tmp_path)
    network = new_network(f"hf:{tmp_path}", None, 3, defer_logit=False, freeze=True, image_size=16)
    images = np.random.default_rng(0).integers(256, size=(160, 16, 16, 3), dtype=np.uint8)
    graph = as_int8(backbone_graph(network)[0], images[:128])
    assert_fused_and_close(graph, network.backbone, images[128:])
    assert not {"Where", "DequantizeLinear"} & {node.op_type for node in graph.graph.node}


@pytest.mark.parametrize(("bias", "is_fused"), [("1, 2, 3, 3", True), ("1, 1, 1, 3", False), ("3, 3", False)])
def test_attention_is_fused_only_if_the_operator_takes_its_bias(bias, is_fused):
    random = np.random.default_rng(0)
    numbers = ", ".join(map(str, random.normal(size=np.prod(list(map(int, bias.split(",")))))))
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        theirs (float[N, 3, 8] input) => (float[N, 3, 8] output)
        <int64[4] split = {{0, 0, 2, 4}}, int64[3] whole = {{0, 0, 8}}, float by = {{3}},
         float[{bias}] bias = {{{numbers}}}>
        {{
            heads = Reshape(input, split)
            queries = Transpose<perm = [0, 2, 1, 3]>(heads)
            keys = Transpose<perm = [0, 2, 3, 1]>(heads)
            products = MatMul(queries, keys)
            scaled = Div(products, by)
            scores = Add(scaled, bias)
            shares = Softmax<axis = -1>(scores)
            mixed = MatMul(shares, queries)
            turned = Transpose<perm = [0, 2, 1, 3]>(mixed)
            output = Reshape(turned, whole)
        }}
    """)
    rows = random.normal(size=(4, 3, 8)).astype(np.float32)
    wanted = run(model, rows)
    fuse_attention(model, rows[:1])
    assert (len(model.graph.node) == 1) == is_fused
    assert run(model, rows) == pytest.approx(wanted, abs=1e-5)


def test_a_conversion_is_cached_unless_cases_gave_its_ranges(tmp_path, texts, monkeypatch):
    network, samples = encoder(tmp_path), []
    monkeypatch.setattr(precision, "as_int8", lambda graph, sample: samples.append(sample) or as_int8(graph, sample))

    def conversions(cases):
        samples.clear()
        dataset = replace(texts, exported=np.arange(360) < cases)
        assert len({lowered(network, "int8", dataset, ROWS, 1).frozen_key for _ in range(2)}) == 1
        return len(samples)

    assert conversions(cases=45) == 2
    assert conversions(cases=44) == 1
    assert sorted(samples[0].tolist()) == sorted(encoded_array(texts, network.spec)[44:300].tolist())
