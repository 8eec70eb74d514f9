"""torch's tracing exporter, for a test that needs a fitted bundle but isn't about how its graph is written.

The product's exporter takes about 2.5 s for the smallest model, which is most of a test's fit, and this one takes
0.1 s. Publishing still checks the graph against torch.
"""

import io
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import onnx
import onnx_ir
import torch

_usual = torch.onnx.export


@contextmanager
def traced_export():
    with patch("torch.onnx.export", _export):
        yield


def _export(graph, example, **options):
    inputs, outputs = options["input_names"], list(options["output_names"])
    # An encoder's graph is cached for later tests, and the tracer would fix the length of its texts.
    if "gain" not in outputs:
        return _usual(graph, example, **options)
    with io.BytesIO() as file, patch("torch.onnx.ops.symbolic", _symbolic):
        _usual(
            graph,
            example,
            file,
            input_names=inputs,
            output_names=outputs,
            opset_version=options["opset_version"],
            dynamic_axes={name: {0: "batch"} for name in inputs + outputs},
            custom_opsets={"ai.onnx.ml": 3},
            dynamo=False,
        )
        return SimpleNamespace(model=onnx_ir.from_proto(onnx.load_from_string(file.getvalue())))


def _symbolic(operator, inputs, texts, *, dtype, shape, version):
    """Does for the tracer what `torch.onnx.ops.symbolic` does for the usual exporter."""
    sizes = [int(size) for size in shape]

    class Node(torch.autograd.Function):
        @staticmethod
        def forward(context, *values):
            return torch.zeros(sizes, dtype=dtype)

        @staticmethod
        def symbolic(graph, *values):
            made = graph.op(operator, *values, **{f"{name}_s": text for name, text in texts.items()})
            return made.setType(values[0].type().with_dtype(dtype).with_sizes([None, *sizes[1:]]))

    return Node.apply(*inputs)
