"""Gradient descent on one loss."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from tqdm import tqdm

from model_store.errors import DeferralError
from training.losses import Loss
from training.networks.network import Schedule

_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.1
# On little data, a schedule's usual epochs are too few steps to learn anything.
_FEWEST_STEPS = 300


@dataclass(frozen=True)
class Examples:
    inputs: NDArray[Any]  # Of the whole data set, and memory-mapped, so only a batch is ever copied.
    rows: NDArray[np.integer]
    labels: NDArray[np.integer]  # Of `rows`, as is `expert_right`.
    expert_right: NDArray[np.float32]


def with_epochs(schedule: Schedule, epochs: int | None, rows: int) -> Schedule:
    """The schedule with the epochs that were asked for, or else enough for this many rows."""
    enough = math.ceil(_FEWEST_STEPS / math.ceil(rows / schedule.batch_size))
    return schedule._replace(epochs=epochs or max(schedule.epochs, enough))


def train(model: nn.Module, examples: Examples, loss: Loss, c: float, schedule: Schedule, device: torch.device) -> None:
    """Draws on torch's global generator, which the caller seeds. Leaves the model on the CPU, in eval mode."""
    model.to(device).train()
    batches = math.ceil(len(examples.rows) / schedule.batch_size)
    steps = schedule.epochs * batches
    optimizer = torch.optim.AdamW(model.parameters(), schedule.learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _warm_up_then_cosine(step, steps))
    with tqdm(total=steps, desc="Training", unit="step", disable=None, leave=False) as progress:
        for epoch in range(1, schedule.epochs + 1):
            total = torch.zeros((), device=device)
            # Batches of even size, since batch norm can't learn from a last one of a single row.
            for batch in np.array_split(torch.randperm(len(examples.rows)).numpy(), batches):
                arrays = examples.inputs[examples.rows[batch]], examples.labels[batch], examples.expert_right[batch]
                x, y, e = (torch.from_numpy(array).to(device) for array in arrays)
                value = loss(model(x), y.long(), e, c).mean()
                optimizer.zero_grad()
                value.backward()
                optimizer.step()
                rate.step()
                total += value.detach()
                progress.update()
            if not total.isfinite():
                raise DeferralError(f"training diverged in epoch {epoch}; try another --seed, --arch or --loss")
            progress.set_postfix(epoch=epoch, loss=f"{total.item() / batches:.3f}")
    model.cpu().eval()


def _warm_up_then_cosine(step: int, steps: int) -> float:
    return min(1, (step + 1) / (_WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
