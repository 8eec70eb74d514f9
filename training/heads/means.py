"""The likeness to each class's mean, which is the steadiest score while a class has only a few rows."""

from collections.abc import Iterator, Sequence

from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from training.heads.head import Head, Scaling, Setting, Task, within_class_whitening


class Means(Head):
    reads = ("published",)
    needs = "a pretrained --arch"
    steady = True

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        scaling, members = Scaling(task.layout, ["published"], features), one_hot(labels, task.classes).float()
        x = scaling(features)
        whitening = within_class_whitening(x, members)
        yield nn.Sequential(scaling, _Cosines(whitening, normalize(members.T @ x @ whitening)))


class _Cosines(nn.Module):
    whitening: Tensor
    means: Tensor

    def __init__(self, whitening: Tensor, means: Tensor) -> None:
        super().__init__()
        self.register_buffer("whitening", whitening.contiguous())
        self.register_buffer("means", means.T.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        return normalize(x @ self.whitening) @ self.means
