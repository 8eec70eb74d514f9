import numpy as np
import pytest
import torch
from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec
from model_store.runtime import OUTPUTS, Runtime
from training.export.onnx_file import check_export, export
from training.gain.gain_head import GainHead
from training.gain.rules import GainRule
from training.losses import LOSSES
from training.networks import new_network

SPEC = ImageSpec(height=4, width=4)
PIXELS = np.random.default_rng(0).integers(256, size=(32, *SPEC.shape), dtype=np.uint8)


def graph(loss, scale=1.0, arch="linear"):
    torch.manual_seed(0)
    network = new_network(arch, SPEC, 3, defer_logit=LOSSES[loss].has_defer_logit, freeze=False, image_size=None)
    network.head.weight.data *= scale
    return nn.Sequential(network.backbone, GainHead(network.head, LOSSES[loss], 0.2, GainRule())).eval()


@pytest.mark.parametrize(
    ("loss", "scale", "arch"),
    [
        ("asm", 300, "linear"),
        ("ce_plus", 300, "linear"),
        ("ova_plus", 1, "mlp"),
        ("css", 3, "linear"),
        ("cs_ova", 3, "linear"),
        ("sova", 1, "resnet8"),
    ],
)
def test_onnxruntime_computes_each_kind_of_read_out_as_torch_does(loss, scale, arch, tmp_path):
    model = graph(loss, scale, arch)
    export(model, SPEC, tmp_path / "model.onnx")
    found, expected = Runtime(tmp_path / "model.onnx", "cpu").score(PIXELS), model(torch.tensor(PIXELS)).scores()
    for name in OUTPUTS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_the_check_refuses_a_graph_that_differs(tmp_path):
    export(graph("plain"), SPEC, tmp_path / "model.onnx")
    with pytest.raises(DeferralError, match="disagree on probabilities"):
        check_export(tmp_path / "model.onnx", PIXELS, graph("plain", 1.1)(torch.tensor(PIXELS)).scores())
