"""The data sets of the results table, and the peer that each is compared with."""

from pathlib import Path
from typing import NamedTuple

_SCRIPTS = Path(__file__).parent / "peers"


class Peer(NamedTuple):
    name: str
    package: str
    script: Path


class DataSet(NamedTuple):
    file: str
    title: str
    peer: Peer | None = None
    c0s: tuple[float, ...] = (0.02, 0.05, 0.1, 0.2)
    combine: bool = False


AUTOGLUON = Peer("AutoGluon", "autogluon.tabular", _SCRIPTS / "on_autogluon.py")
SETFIT = Peer("SetFit", "setfit", _SCRIPTS / "on_setfit.py")

SETS = {
    "cifar10h": DataSet("cifar10h.parquet", "CIFAR-10H, with people's answers"),
    "cifar100": DataSet("cifar100.parquet", "CIFAR-100, with a simulated expert", c0s=(0.1, 0.2, 0.3, 0.4)),
    "banking77": DataSet("banking77.parquet", "Banking77, with GPT-4's answers", SETFIT),
    "stars": DataSet("stars.parquet", "Stars, with a person's answers", SETFIT, combine=True),
    "hatecheck": DataSet("hatecheck.parquet", "HateCheck, with ten people's answers", SETFIT),
    "census": DataSet("census.parquet", "Census, with five simulated experts", AUTOGLUON),
    "music": DataSet("music.csv", "Music, with people's answers", AUTOGLUON),
}
