import gc

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec
from model_store.runtime import INPUT, OUTPUTS
from training.export.onnx_file import check_export, export
from training.gain.gain_head import GainHead
from training.gain.rules import GainRule
from training.losses import LOSSES
from training.networks import new_network
from training.networks.onnx_base.file import cpu_session

SPEC = ImageSpec(height=4, width=4)
PIXELS = np.random.default_rng(0).integers(256, size=(32, *SPEC.shape), dtype=np.uint8)


def graph(loss, scale=1.0, arch="linear"):
    torch.manual_seed(0)
    network = new_network(arch, SPEC, 3, defer_logit=LOSSES[loss].has_defer_logit, freeze=False, image_size=None)
    network.head.weight.data *= scale
    return nn.Sequential(network.backbone, GainHead(network.head, LOSSES[loss], 0.2, GainRule())).eval()


READ_OUTS = [
    ("asm", 300, "linear"),
    ("ce_plus", 300, "linear"),
    ("ova_plus", 1, "mlp"),
    ("css", 3, "linear"),
    ("cs_ova", 3, "linear"),
    ("sova", 1, "resnet8"),
]


class Stacked(nn.ModuleList):
    """Several models as one graph, since much of an export's time is the same whatever its size."""

    def forward(self, pixels):
        return tuple(torch.stack(each, -1) for each in zip(*(model(pixels) for model in self), strict=True))


def test_onnxruntime_computes_each_kind_of_read_out_as_torch_does(tmp_path):
    models = Stacked(graph(*each) for each in READ_OUTS)
    export(models, SPEC, tmp_path / "model.onnx")
    found = cpu_session(onnx.load(tmp_path / "model.onnx")).run(list(OUTPUTS), {INPUT: PIXELS})
    for name, ours, theirs in zip(OUTPUTS, models(torch.tensor(PIXELS)), found, strict=True):
        for index, (loss, *_) in enumerate(READ_OUTS):
            np.testing.assert_allclose(
                theirs[..., index], ours[..., index].detach(), atol=1e-4, err_msg=f"{loss}: {name}"
            )
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_the_check_refuses_a_graph_that_differs(tmp_path):
    export(graph("plain"), SPEC, tmp_path / "model.onnx")
    with pytest.raises(DeferralError, match="disagree on probabilities"):
        check_export(tmp_path / "model.onnx", PIXELS, graph("plain", 1.1)(torch.tensor(PIXELS)).scores())


def test_the_collector_waits_for_an_export_and_goes_on_after_one_that_fails(tmp_path):
    collecting = []

    class Unexportable(nn.Module):
        def forward(self, pixels):
            collecting.append(gc.isenabled())
            raise NotImplementedError("no such step")

    with pytest.raises(DeferralError, match="torch can't export this network to ONNX: no such step"):
        export(Unexportable(), SPEC, tmp_path / "model.onnx")
    assert (set(collecting), gc.isenabled()) == ({False}, True)
