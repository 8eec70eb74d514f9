"""A text's likeness to each class's name and description, which needs no example of the class."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from training.heads.head import Head, Scaling, Setting, Task, dense_layer
from training.networks.network import Layout


class Names(Head):
    reads = ("published",)
    needs = "texts, and a pretrained --arch"

    def can_read(self, layout: Layout) -> bool:
        return bool(layout.published and layout.tokens)

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        assert task.class_embeddings is not None
        # Names are centred on each other, since they have more in common with each other than with any text.
        names = nn.functional.normalize(task.class_embeddings - task.class_embeddings.mean(0))
        yield nn.Sequential(
            Scaling(task.layout, ["published"], features), dense_layer(names.T, torch.zeros(task.classes))
        )
