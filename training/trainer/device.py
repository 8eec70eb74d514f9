"""The choice of a device for torch, which tries a card before it trusts it."""

import os
import warnings
from typing import NamedTuple

import torch

from model_store.errors import DeviceError
from model_store.runtime import Device, cuda
from training.trainer import processes


class ChosenDevice(NamedTuple):
    device: torch.device
    reason: str  # The card's name, or why there is none.


def chosen_device(asked: Device) -> ChosenDevice:
    if asked == "cpu":
        return ChosenDevice(torch.device("cpu"), "as asked")
    try:
        return _working_card(int(os.environ.get("LOCAL_RANK", "0")))  # torchrun gives each process a card.
    except DeviceError as error:
        if asked == "cuda":
            raise DeviceError(f"--device cuda can't be used: {error}") from error
        if processes.count() > 1 and torch.cuda.is_available():  # Those with a card would wait for this one for ever.
            raise DeviceError(f"each of torchrun's processes needs its own card, or --device cpu: {error}") from error
        return ChosenDevice(torch.device("cpu"), f"CUDA can't be used: {error}")


def _working_card(index: int) -> ChosenDevice:
    if torch.version.cuda:
        card = cuda.usable_card("torch", torch.version.cuda, index)
    elif torch.cuda.is_available():  # A build for AMD's cards, which has no use for NVIDIA's driver.
        card = f"card {index}"
    else:
        raise DeviceError("this build of torch has no CUDA")
    device = torch.device("cuda", index)
    try:
        with warnings.catch_warnings(action="ignore"):  # They say at length what the error will.
            torch.cuda.set_device(device)
            # torch calls a card available even if it has no kernels for it, or can't load cuBLAS or cuDNN.
            ones = torch.ones(2, 2, 2, 2, device=device)
            torch.nn.functional.conv2d(ones @ ones, ones).sum().item()
    except RuntimeError as error:
        raise DeviceError(cuda.explained(error, "torch", card)) from error
    # A seed must give one model, and features must equal those that the exported graph computes.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False
    return ChosenDevice(device, card)
