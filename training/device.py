"""Where torch runs."""

import os

import torch

from model_store.errors import DeviceError
from model_store.runtime import Device


def torch_device(device: Device) -> torch.device:
    if device == "cpu" or not torch.cuda.is_available():
        if device == "cuda":
            raise DeviceError("--device cuda can't be used: torch finds no CUDA device")
        return torch.device("cpu")
    # A seed must give one model, and features must equal those that the exported graph computes.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))  # torchrun gives each process a card.
    return torch.device("cuda", torch.cuda.current_device())
