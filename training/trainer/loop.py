"""The training loop: gradient descent on one loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from model_store.errors import DeferralError
from training.embedding.embeddings import Embeddings, gains_from_bfloat16
from training.trainer.checkpoint import Checkpoint
from training.trainer.device import mean_over_processes, process_group
from training.trainer.processes import is_first_process, process_count, process_rank
from training.trainer.recipes import Recipe


@dataclass(frozen=True)
class Examples:
    inputs: NDArray[Any] | Embeddings  # Of the whole data set, and on disk, so only a batch is ever copied.
    rows: NDArray[np.integer]
    labels: NDArray[np.integer]  # Of `rows`, as is `expert_right`.
    expert_right: NDArray[np.float32]

    def batch(self, positions: NDArray[np.integer], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        arrays = self.inputs[self.rows[positions]], self.labels[positions], self.expert_right[positions]
        x, y, e = (torch.from_numpy(array).to(device, non_blocking=True) for array in arrays)
        return x, y.long(), e


@dataclass
class EarlyStopping:
    patience: int
    validation_cost: Callable[[], float]
    best: dict[str, Any] = field(default_factory=lambda: {"cost": math.inf, "epoch": 0, "weights": None})

    def observe(self, model: nn.Module, epoch: int, device: torch.device) -> None:
        model.eval()
        cost = mean_over_processes(torch.tensor(self.validation_cost(), device=device))
        if cost < self.best["cost"]:
            weights = {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}
            self.best = {"cost": cost, "epoch": epoch, "weights": weights}

    def exhausted(self, epoch: int) -> bool:
        return bool(epoch - self.best["epoch"] >= self.patience)


@dataclass
class TrainingRun:
    """The epochs of one model's training, which may resume from a checkpoint and stop early."""

    model: nn.Module
    examples: Examples
    objective: Callable[[Tensor, Tensor, Tensor], Tensor]  # Logits, labels and e → each row's loss.
    recipe: Recipe
    seed: int
    device: torch.device
    stopping: EarlyStopping | None = None
    checkpoint: Checkpoint | None = None
    notify: Callable[[str], None] = print
    half_precision: torch.dtype | None = None  # None means wherever that is quicker.
    head: nn.Module | None = None  # The part of the model that learns at the recipe's `head_rate`.

    def __post_init__(self) -> None:
        self.model.to(self.device)
        if self.device.type == "cuda" and self.half_precision is None:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
            self.half_precision = torch.bfloat16 if native else torch.float16
        elif self.half_precision is None and gains_from_bfloat16(self.model, self.device):
            self.half_precision = torch.bfloat16
        self._optimizer = _new_optimizer(self.recipe, self.model, self.head)
        self._scaler = torch.GradScaler(self.device.type, enabled=self.half_precision == torch.float16)
        # No process may get a single row, from which batch norm can't learn.
        rows = len(self.examples.rows)
        self._batches = max(1, min(math.ceil(rows / self.recipe.batch_size), rows // (2 * process_count())))

    def train(self, on_step: Callable[[], None] = lambda: None) -> None:
        """Trains the model, and leaves it on the CPU in eval mode."""
        done = self._resume()
        steps = {"initial": done * self._batches, "total": self.recipe.epochs * self._batches}
        bar = tqdm(desc="Training", unit="step", leave=False, disable=None if is_first_process() else True, **steps)  # type: ignore[call-overload]
        with process_group(self.device), bar:
            shared = self._distributed() if process_count() > 1 else self.model
            while done < self.recipe.epochs and not (self.stopping and self.stopping.exhausted(done)):
                loss = self._epoch(shared, done, [bar.update, on_step])
                done += 1
                if not math.isfinite(loss):
                    raise DeferralError(f"training diverged in epoch {done}; try a lower --learning-rate")
                if self.stopping:
                    self.stopping.observe(self.model, done, self.device)
                self._save(done)
                bar.set_postfix(epoch=done, loss=f"{loss:.3f}")
        if self.stopping:
            best = self.stopping.best
            self.model.load_state_dict(best["weights"])
            self.notify(f"Kept epoch {best['epoch']} of {done}, whose validation system cost is {best['cost']:.1f}.")
        self.model.cpu().eval()

    def _distributed(self) -> nn.Module:
        """Returns the model as torchrun's processes share it, with its unused weights frozen.

        The processes would wait for the gradients of those, such as a pretrained network's own head.
        """
        weights = [each for each in self.model.parameters() if each.requires_grad]
        logits = self.model.eval()(self.examples.batch(np.arange(1), self.device)[0])
        for each, gradient in zip(weights, torch.autograd.grad(logits.sum(), weights, allow_unused=True), strict=True):
            each.requires_grad_(gradient is not None)
        return DistributedDataParallel(self.model)

    def _epoch(self, model: nn.Module, epoch: int, on_step: list[Callable[[], object]]) -> float:
        # Every random draw follows from the seed and the epoch, so a resumed run equals one that never stopped.
        random = np.random.default_rng([self.seed, epoch])
        order = random.permutation(len(self.examples.rows))
        torch.manual_seed(int(random.integers(2**62)) + process_rank())
        model.train()
        total = torch.zeros((), device=self.device)
        for step, batch in enumerate(np.array_split(order, self._batches), epoch * self._batches):
            for group in self._optimizer.param_groups:
                group["lr"] = group["scale"] * self.recipe.rate_at(step, self.recipe.epochs * self._batches)
            total += self._step(model, batch)
            for each in on_step:
                each()
        return mean_over_processes(total / self._batches)

    def _step(self, model: nn.Module, batch: NDArray[np.integer]) -> Tensor:
        x, y, e = self.examples.batch(batch[process_rank() :: process_count()], self.device)
        with torch.autocast(self.device.type, self.half_precision, enabled=self.half_precision is not None):
            logits = model(augmented(x) if self.recipe.augment else x)
        # The processes' gradients are averaged, and their shares may differ by a row.
        loss = self.objective(logits, y, e).sum() * (process_count() / len(batch))
        self._optimizer.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return loss.detach()

    def _parts(self) -> dict[str, nn.Module | torch.optim.Optimizer | torch.GradScaler]:
        return {"model": self.model, "optimizer": self._optimizer, "scaler": self._scaler}

    def _save(self, done: int) -> None:
        if self.checkpoint and is_first_process():
            state = {name: part.state_dict() for name, part in self._parts().items()}
            self.checkpoint.save(state | {"epochs": done, "best": self.stopping.best if self.stopping else None})

    def _resume(self) -> int:
        state = self.checkpoint.load() if self.checkpoint else None
        if state is None:
            return 0
        for name, part in self._parts().items():
            if state[name]:  # The scaler has no state on a device that didn't need it.
                part.load_state_dict(state[name])
        if self.stopping:
            self.stopping.best = state["best"]
        self.notify(f"Resuming after epoch {state['epochs']} of {self.recipe.epochs}.")
        return int(state["epochs"])


def augmented(images: Tensor) -> Tensor:
    """Shifts and mirrors a batch of uint8 [N, H, W, 3] at random, on its own device.

    Each image moves over black by up to an eighth of its side, which is the usual 4 px at 32.
    """
    count, height, width, _ = images.shape
    down, across, device = height // 8, width // 8, images.device
    padded = pad(images, (0, 0, across, across, down, down))
    rows = torch.arange(height, device=device) + torch.randint(2 * down + 1, (count, 1), device=device)
    columns = torch.arange(width, device=device) + torch.randint(2 * across + 1, (count, 1), device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    return padded[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]


def _new_optimizer(recipe: Recipe, model: nn.Module, head: nn.Module | None) -> torch.optim.Optimizer:
    """Returns an optimiser whose groups of weights each have a `scale` for the learning rate."""
    in_head = set(head.parameters()) if head else set()
    groups = [
        {"params": [each for each in model.parameters() if (each in in_head) == is_head], "scale": scale}
        for is_head, scale in ((False, 1), (True, recipe.head_rate))
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.learning_rate, momentum=0.9, weight_decay=recipe.weight_decay)
    return torch.optim.AdamW(groups, recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
