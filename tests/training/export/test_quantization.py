"""What keeps int8 close to fp32, on small graphs with random weights."""

import copy

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

from training.export import dense, quantization
from training.export.outliers import shrink_outliers
from training.export.quantization import as_int8
from training.networks.onnx_base.file import cpu_session

RESIDUAL = """
    a = Conv<pads = [1, 1, 1, 1]>(input, first, bias)
    b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1]>(b, second)
    d = Add(b, c)
    e = MaxPool<kernel_shape = [2, 2]>(d)
    f = Conv(e, last)
"""
# Each has the shape of a row, and channel 0 of its hidden values is 100 times the others.
GRAPHS = {
    "convolutions": ((3, 8, 8), f"{RESIDUAL} output = Flatten(f)"),
    "also read elsewhere": ((3, 8, 8), f"{RESIDUAL} g = Concat<axis = 1>(e, f) output = Flatten(g)"),
    "MatMul": ((5, 32), "a = Mul(input, stretch) b = MatMul(a, dense) output = Flatten(b)"),
    "Gemm": ((32,), "a = Mul(input, stretch) output = Gemm<transB = 1>(a, turned)"),
}


def built(name, outlier=100):
    """With rows whose numbers mostly move together, as neighbouring pixels do."""
    (shape, nodes), random = GRAPHS[name], np.random.default_rng(0)
    stretch = np.array([outlier] + [1] * 31)
    dense = random.normal(size=(32, 16)) / stretch[:, None]
    weights = {
        "first": random.normal(size=(32, 3, 3, 3)) * stretch[:, None, None, None],
        "bias": random.normal(size=32) * stretch,
        "second": random.normal(size=(32, 32, 3, 3)) / stretch[:, None, None] / 16,
        "last": dense.T[:, :, None, None],
        "stretch": stretch,
        "dense": dense,
        "turned": dense.T,
    }
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 20]>
        theirs (float[N, {", ".join(map(str, shape))}] input) => (float[N, M] output) {{ {nodes} }}
    """)
    model.graph.initializer.extend(
        numpy_helper.from_array(value.astype(np.float32), key) for key, value in weights.items() if key in nodes
    )
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    common = random.uniform(-1, 1, (400, *[1] * len(shape)))
    return model, (common + random.uniform(-0.1, 0.1, (400, *shape))).astype(np.float32)


def error(model, reference, rows):
    found, wanted = (cpu_session(each).run(None, {"input": rows})[0] for each in (model, reference))
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("name", ["convolutions", "also read elsewhere"])
def test_shrinking_outliers_changes_nothing_that_the_graph_gives(name):
    model, rows = built(name)
    shrink_outliers(shrunk := copy.deepcopy(model), rows[:32])
    assert error(shrunk, model, rows) < 1e-5
    assert (shrunk == model) == (name == "also read elsewhere")


def nearest(weights, _):
    return weights.round().astype(np.int8)


@pytest.mark.parametrize(
    ("name", "outlier", "share", "without"),
    [
        ("convolutions", 100, 0.3, (quantization, "shrink_outliers", lambda *_: None)),
        ("convolutions", 1, 0.85, (quantization, "round_again", lambda *_: None)),
        ("MatMul", 100, 0.3, (dense, "_WORTH_A_STEP", np.inf)),
        ("Gemm", 100, 0.3, (dense, "_WORTH_A_STEP", np.inf)),
        ("MatMul", 1, 0.85, (dense, "gptq_round", nearest)),
        ("Gemm", 1, 0.85, (dense, "gptq_round", nearest)),
    ],
)
def test_each_step_brings_int8_closer_on_other_rows(monkeypatch, name, outlier, share, without):
    model, rows = built(name, outlier)
    whole = error(as_int8(model, rows[:128]), model, rows[128:] * 0.6)
    monkeypatch.setattr(*without)
    assert whole < share * error(as_int8(model, rows[:128]), model, rows[128:] * 0.6)
