"""What is kept of each run. A set and a seed have one folder, so the runs of several machines can be put together."""

from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from model_store.files import replacing


class RowCosts(NamedTuple):
    """A system's mean cost over the c0s on each test row, which a paired comparison needs."""

    rows: NDArray[np.intp]
    groups: NDArray[np.int64]  # Near-duplicates share one.
    costs: NDArray[np.float64]

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **self._asdict())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            return cls(**file)


class _Record(BaseModel):
    """The figures of a stage, which has finished if its file is there."""

    file: ClassVar[str]

    def save(self, folder: Path) -> None:
        with replacing(folder / self.file) as file:
            file.write(f"{self.model_dump_json(indent=2)}\n".encode())

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        path = folder / cls.file
        return cls.model_validate_json(path.read_bytes()) if path.exists() else None


class Fit(_Record):
    file: ClassVar[str] = "fit.json"

    machine: str
    time_limit: float | None  # None for the fit's default.
    cold_cache: bool
    seconds: float
    megabytes: float
    flags: str | None  # Those that repeat the winner, if the fit compared candidates.
    latency_ms: float | None


class Served(_Record):
    """Costs are per 100 test rows, by c0, and the error is a percentage."""

    file: ClassVar[str] = "served.json"

    rows: int
    error: float
    costs: dict[float, float]
    uncombined_costs: dict[float, float] | None  # Where `costs` are with `combine`.
    threshold_costs: dict[float, float]


class PeerRun(_Record):
    file: ClassVar[str] = "peer.json"

    machine: str
    allowed_seconds: float
    seconds: float  # Of learning, without its imports and its predictions for the test rows.
    megabytes: float
    settings: str
    error: float
    costs: dict[float, float]


SERVED_ROWS, UNCOMBINED_ROWS, PEER_ROWS = "served.npz", "uncombined.npz", "peer.npz"


def run_folder(output: Path, name: str, seed: int | str) -> Path:
    return output / f"{name}-{seed}"


def by_c0(c0s: tuple[float, ...], costs: NDArray[np.float64]) -> dict[float, float]:
    """Returns the cost per 100 rows at each c0, from costs of shape [c0, row]."""
    return dict(zip(c0s, (100 * costs.mean(axis=1)).round(4).tolist(), strict=True))
