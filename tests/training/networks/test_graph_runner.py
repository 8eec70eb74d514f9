"""However a batch is shared among the cores, each row gets its own output."""

import numpy as np
import onnx.parser
import pytest

from training.networks.graph_runner import GraphRunner


@pytest.mark.parametrize("threads", [1, 3, 64])
@pytest.mark.parametrize(("name", "dtype"), [("int32", np.int32), ("float", np.float32)])
def test_outputs_keep_the_order_of_the_inputs(threads, name, dtype, monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: threads)
    graph = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        same ({name}[batch, 500] input) => (float[batch, 500] output) {{ output = Cast<to = 1>(input) }}
    """)
    runner, random = GraphRunner(graph), np.random.default_rng(threads)
    for rows in (1, 2, 3, 7, 700):
        inputs = random.integers(-9, 10, (rows, 500)).astype(dtype)  # As int32, they are texts of several lengths.
        np.testing.assert_array_equal(runner(inputs), inputs)
