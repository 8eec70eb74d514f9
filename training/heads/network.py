"""The small network that a table or a frozen backbone has under a loss of the papers, trained here by cross-entropy."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from model_store.inputs import RowSpec
from training.heads.head import Head, Setting, Task
from training.input_kinds.kind import MOST_SCALING_ROWS
from training.losses import LOSSES
from training.networks import FROZEN_SCHEDULE, frozen_head
from training.networks.network import Columns
from training.networks.tabular import row_network
from training.trainer.loop import Examples, TrainingRun
from training.trainer.recipes import TrainerOptions, recipe_for


class SmallNetwork(Head):
    reads = ("published", "fields")
    needs = "a pretrained --arch, or a table's fields"

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        torch.manual_seed(task.seed)
        if task.layout.published:
            columns, schedule = slice(task.layout.dense), FROZEN_SCHEDULE
            model: nn.Module = frozen_head(task.layout.dense, task.classes, defer_logit=False)
        else:
            assert isinstance(task.spec, RowSpec)
            columns = task.layout.columns("fields")
            sample = features[torch.randperm(len(features))[:MOST_SCALING_ROWS], columns].numpy()
            network = row_network("mlp", RowSpec(features=task.spec.fields), sample, task.classes, defer_logit=False)
            assert network.schedule is not None
            model, schedule = nn.Sequential(network.backbone, network.head), network.schedule
        rows, nobody = np.arange(len(labels)), np.zeros(len(labels), np.float32)
        examples = Examples(features[:, columns].numpy(), rows, labels.numpy(), nobody)
        recipe = recipe_for(TrainerOptions(), schedule, len(rows))
        TrainingRun(model, examples, partial(LOSSES["plain"], c=0), recipe, task.seed, task.device).train(
            task.check_time
        )
        yield nn.Sequential(Columns(columns), model)
