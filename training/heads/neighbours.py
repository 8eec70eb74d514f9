"""A soft vote among the nearest examples, which suits many classes that each have few rows."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from training.heads.head import Head, Scaling, Setting, Task, within_class_whitening

_MOST_EXAMPLES = 8192
_SHARPNESS = 20  # A vote is exp(this × (cosine − 1)).
_LEAST_VOTE = 1e-12


class Neighbours(Head):
    reads = ("published",)
    needs = "a pretrained --arch"

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(task.seed))[:_MOST_EXAMPLES]
        scaling, members = Scaling(task.layout, ["published"], features), one_hot(labels[rows], task.classes).float()
        x = scaling(features[rows])
        whitening = within_class_whitening(x, members)
        examples = normalize(x @ whitening)
        # Each is merged with the nearest of its class, so that a bundle doesn't hold the user's rows one by one.
        for among in labels[rows].argsort(stable=True).split(members.sum(0).long().tolist()):
            if len(its := examples[among]) > 1:
                examples[among] = normalize(its + its[(its @ its.T).fill_diagonal_(-2).argmax(1)])
        yield nn.Sequential(scaling, _Votes(whitening, examples, members))


class _Votes(nn.Module):
    whitening: Tensor
    examples: Tensor
    members: Tensor

    def __init__(self, whitening: Tensor, examples: Tensor, members: Tensor) -> None:
        super().__init__()
        for name, value in {"whitening": whitening, "examples": examples.T, "members": members}.items():
            self.register_buffer(name, value.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        votes = (_SHARPNESS * (normalize(x @ self.whitening) @ self.examples - 1)).exp()
        return (votes @ self.members + _LEAST_VOTE).log()
