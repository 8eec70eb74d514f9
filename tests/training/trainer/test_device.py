from unittest.mock import Mock

import pytest
import torch

from model_store.errors import DeviceError
from training.trainer.device import chosen_device


@pytest.fixture(autouse=True)
def _card_with_no_kernels(monkeypatch):
    failure = RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging…")
    monkeypatch.setattr("model_store.runtime.cuda.usable_card", lambda *_: "Mock Card")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch, "ones", Mock(side_effect=failure))


def test_a_card_that_torch_calls_available_must_also_work():
    device, reason = chosen_device("auto")
    assert device.type == "cpu"
    assert "this build of torch has no kernels for the Mock Card" in reason
    with pytest.raises(DeviceError, match="--device cuda can't be used: this build of torch has no kernels"):
        chosen_device("cuda")


def test_one_of_several_processes_does_not_leave_the_others_for_the_cpu(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(DeviceError, match="needs its own card"):
        chosen_device("auto")
