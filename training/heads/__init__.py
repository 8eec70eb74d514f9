"""The choices of --head: classifiers on fixed features, which train in seconds and are blended into one."""

from training.heads.head import Head, Task
from training.heads.kernel import Kernel
from training.heads.linear import Linear
from training.heads.means import Means
from training.heads.names import Names
from training.heads.neighbours import Neighbours
from training.heads.network import SmallNetwork
from training.heads.ngrams import Ngrams
from training.heads.trees import Trees

HEADS: dict[str, Head] = {
    "linear": Linear(),
    "kernel": Kernel(),
    "neighbours": Neighbours(),
    "means": Means(),
    "ngrams": Ngrams(),
    "names": Names(),
    "network": SmallNetwork(),
    "trees": Trees(),
}

__all__ = ["HEADS", "Head", "Task"]
