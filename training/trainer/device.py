"""Where training runs: the device, and the processes that torchrun starts, which share every batch."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, distributed

from model_store.errors import DeviceError
from model_store.runtime import Device, cuda
from training.trainer.processes import process_count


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
        if process_count() > 1 and torch.cuda.is_available():  # Those with a card would wait for this one for ever.
            raise DeviceError(f"each of torchrun's processes needs its own card, or --device cpu: {error}") from error
        return ChosenDevice(torch.device("cpu"), f"CUDA can't be used: {error}")


def _working_card(index: int) -> ChosenDevice:
    """Returns the card once it has run a small network, and otherwise raises DeviceError with the cause."""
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


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins the other processes, unless this one is alone or has joined them already."""
    if process_count() == 1 or distributed.is_initialized():
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def mean_over_processes(value: Tensor) -> float:
    """Returns the mean over the processes. Each gets the same number, so that they all take the same turn on it."""
    if process_count() > 1:
        distributed.all_reduce(value)
    return value.item() / process_count()
