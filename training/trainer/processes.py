"""The processes that torchrun starts, each of which takes a share of every batch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed


def rank() -> int:
    return int(os.environ.get("RANK", "0")) if count() > 1 else 0


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def is_first() -> bool:
    """Returns whether this is the process that speaks, saves and publishes."""
    return rank() == 0


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Joins the other processes, unless this one is alone or has joined them already."""
    if count() == 1 or distributed.is_initialized():
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def mean_over_all(value: Tensor) -> float:
    """Returns the mean over the processes. Each gets the same number, so that they all take the same turn on it."""
    if count() > 1:
        distributed.all_reduce(value)
    return value.item() / count()
