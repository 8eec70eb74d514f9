"""Sets up the run that a config asks for, and trains the network in place."""

import hashlib
import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from model_store.errors import DeferralError
from model_store.rule import defers, system_cost
from training.config import FitConfig
from training.data import Dataset, encoded_array
from training.embeddings import Embeddings
from training.losses import LOSSES
from training.networks import Network
from training.networks.network import Schedule
from training.trainer.checkpoint import Checkpoint
from training.trainer.logit_norm import normalised_logits
from training.trainer.loop import EarlyStopping, Examples, Run
from training.trainer.presets import PRESETS
from training.trainer.recipe import Recipe

# On little data, a network's usual epochs are too few steps to learn anything.
_FEWEST_STEPS = 300


def train_classifier(
    config: FitConfig,
    network: Network,
    dataset: Dataset,
    embeddings: Embeddings,
    rows: NDArray[np.integer],
    expert_right: NDArray[np.float32],
    device: torch.device,
    notify: Callable[[str], None],
) -> None:
    """Trains on `rows`. `expert_right` covers the whole data set, with an estimate where the expert wasn't asked."""
    if network.schedule is None:
        return
    recipe = _recipe(config, network.schedule, len(rows))
    if recipe.augment and (network.frozen_key or network.spec.kind != "image"):
        raise DeferralError("augmentation changes images on their way into a network that learns; add --no-augment")
    if network.frozen_key:
        model, inputs = network.head, np.asarray(embeddings.cached)
    else:
        model, inputs = nn.Sequential(network.backbone, network.head), encoded_array(dataset.inputs, network.spec)

    def examples(of: NDArray[np.integer]) -> Examples:
        return Examples(inputs, of, dataset.labels[of], expert_right[of])

    with normalised_logits(model, recipe.ova_batch_norm and config.loss_name in ("ova", "ova_plus", "cs_ova")) as model:
        stopping = checkpoint = None
        if config.patience:
            validation = examples(dataset.rows("validation"))
            if not len(validation.rows):
                raise DeferralError("--patience needs validation rows, and the data has none")
            stopping = EarlyStopping(config.patience, partial(_cost, config, model, validation, recipe, device))
        if config.checkpoint:
            checkpoint = Checkpoint(config.checkpoint, _run_key(config, dataset))
        objective = partial(LOSSES[config.loss_name], c=config.loss_cost)
        Run(model, examples(rows), objective, recipe, config.seed, device, stopping, checkpoint, notify).train()


def _recipe(config: FitConfig, schedule: Schedule, rows: int) -> Recipe:
    if config.preset:
        recipe = PRESETS[config.preset]
    else:
        enough = math.ceil(_FEWEST_STEPS / math.ceil(rows / (config.batch_size or schedule.batch_size)))
        recipe = Recipe(max(schedule.epochs, enough), schedule.learning_rate, schedule.batch_size)
    given = config.model_dump(include={"epochs", "learning_rate", "batch_size", "augment"}, exclude_none=True)
    return replace(recipe, **given)


@torch.no_grad()
def _cost(config: FitConfig, model: nn.Module, examples: Examples, recipe: Recipe, device: torch.device) -> float:
    """The system cost under the loss's own read-out, since rules and calibration are fitted only afterwards."""
    gains, labels = [], []
    for batch in np.array_split(np.arange(len(examples.rows)), math.ceil(len(examples.rows) / recipe.batch_size)):
        estimates = LOSSES[config.loss_name].read_out(model(examples.batch(batch, device)[0]), config.loss_cost)
        gains.append(estimates.gain.cpu())
        labels.append(estimates.probabilities.argmax(1).cpu())
    model_right = torch.cat(labels).numpy() == examples.labels
    return system_cost(defers(torch.cat(gains).numpy(), config.c0), model_right, examples.expert_right, config.c0)


def _run_key(config: FitConfig, dataset: Dataset) -> str:
    return hashlib.sha256(json.dumps([config.recipe(), dataset.fingerprint], sort_keys=True).encode()).hexdigest()
