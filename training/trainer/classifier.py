"""The trainer, which sets up the run that the options ask for and trains a network in place."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import JsonValue
from torch import nn
from torch.nn.utils.fusion import fuse_linear_bn_eval

from model_store.errors import DeferralError
from model_store.rule import defers, system_cost
from training.data import Dataset, encoded_array
from training.embedding.embeddings import Embeddings
from training.gain.answers import with_gaps_estimated
from training.input_kinds import TRAINING_KINDS
from training.losses import Loss
from training.networks import Network
from training.trainer.checkpoint import Checkpoint
from training.trainer.loop import EarlyStopping, Examples, TrainingRun
from training.trainer.recipes import TrainerOptions, recipe_for


@dataclass(frozen=True)
class Objective:
    loss: Loss
    train_c0: float  # The cost inside the loss.
    c0: float  # The one that is served, by which a run is stopped early.

    @torch.no_grad()
    def system_cost(self, model: nn.Module, examples: Examples, batch_size: int, device: torch.device) -> float:
        """Returns the system cost under the loss's own read-out, since rules and calibration are fitted later."""
        gains, labels = [], []
        for batch in np.array_split(np.arange(len(examples.rows)), math.ceil(len(examples.rows) / batch_size)):
            estimates = self.loss.read_out(model(examples.batch(batch, device)[0]), self.train_c0)
            gains.append(estimates.gain.cpu())
            labels.append(estimates.probabilities.argmax(1).cpu())
        model_right = torch.cat(labels).numpy() == examples.labels
        return system_cost(defers(torch.cat(gains).numpy(), self.c0), model_right, examples.expert_right, self.c0)


@dataclass(frozen=True)
class Trainer:
    options: TrainerOptions
    objective: Objective
    seed: int
    device: torch.device
    notify: Callable[[str], None]
    identity: Mapping[str, JsonValue]  # The settings that a checkpoint must have been made with.
    check_time: Callable[[], None] = lambda: None  # Called at each step, and raises to end the run.

    def train(self, network: Network, dataset: Dataset, embeddings: Embeddings, rows: NDArray[np.integer]) -> None:
        if network.schedule is None:
            return
        options, objective = self.options, self.objective
        recipe = recipe_for(options, network.schedule, len(rows))
        if recipe.augment and (network.frozen_key or not TRAINING_KINDS[network.spec.kind].augments):
            raise DeferralError("augmentation changes images on their way into a network that learns; add --no-augment")
        inputs: Embeddings | NDArray[Any]
        if network.frozen_key:
            embeddings.compute(np.union1d(rows, dataset.rows("validation")) if options.patience else rows)
            model, inputs = network.head, embeddings
        else:
            model, inputs = nn.Sequential(network.body, network.head), encoded_array(dataset, network.spec)
        expert_right = with_gaps_estimated(dataset.labels, dataset.expert_right, rows, len(dataset.classes))

        def examples(of: NDArray[np.integer]) -> Examples:
            return Examples(inputs, of, dataset.labels[of], expert_right[of])

        with normalised_logits(model, recipe.ova_batch_norm and objective.loss.one_vs_all) as model:
            stopping = None
            if options.patience:
                validation = examples(dataset.rows("validation"))
                if not len(validation.rows):
                    raise DeferralError("--patience needs validation rows, and the data has none")
                cost = partial(objective.system_cost, model, validation, recipe.batch_size, self.device)
                stopping = EarlyStopping(options.patience, cost)
            checkpoint = Checkpoint(options.checkpoint, self._run_key(dataset)) if options.checkpoint else None
            loss = partial(objective.loss, c=objective.train_c0)
            train = examples(rows)
            run = TrainingRun(
                model, train, loss, recipe, self.seed, self.device, stopping, checkpoint, self.notify, head=network.head
            )
            run.train(self.check_time)

    def _run_key(self, dataset: Dataset) -> str:
        return hashlib.sha256(json.dumps([self.identity, dataset.fingerprint], sort_keys=True).encode()).hexdigest()


@contextmanager
def normalised_logits(model: nn.Module, enabled: bool) -> Iterator[nn.Module]:
    """Yields the model with batch norm on its logits, which Liu et al. use to steady the one-vs-all losses.

    The norm is then folded into the last layer, so the network keeps its shape.
    """
    if not enabled:
        yield model
        return
    last = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    norm = nn.BatchNorm1d(last.out_features)
    yield nn.Sequential(model, norm)
    last.load_state_dict(fuse_linear_bn_eval(last.eval(), norm.eval()).state_dict())
