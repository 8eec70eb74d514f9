"""What a bundle's recipe keeps of a comparison, how that is printed, and when it saves comparing again."""

import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from model_store.bundle import peek_manifest
from model_store.inputs import RowSpec
from model_store.store import Store
from training.config import FitConfig
from training.data import Dataset
from training.fitting.choosing.candidates import Candidate
from training.fitting.retraining import COMPARISON

# A refit compares again once there are this many times the rows, since more data may favour another candidate.
_GROWTH = 2


class CandidateFigures(BaseModel):
    name: str
    error: float
    system_cost: float
    latency_ms: float


class CandidateComparison(BaseModel):
    """A finished comparison."""

    key: str | None  # A digest of all that it depended on. None if a download failed, which a repeat should try again.
    setup: str  # A digest of what decides which candidates there are, and how they are judged.
    rows: int  # That there were to learn from.
    tuning_rows: int
    c0s: list[float]
    candidates: list[CandidateFigures]
    left_out: dict[str, str]  # A candidate's name, and why.
    winner: str
    options: dict[str, Any]  # The winner's.
    flags: str  # The same, for a command line.
    latency_ms: float
    given: dict[str, Any]  # The user's own values of the options that a comparison settles.

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.winner, self.options)

    def table(self) -> str:
        c0s = ", ".join(f"{each:g}" for each in self.c0s)
        costs = {each.name: each.system_cost for each in self.candidates if each.name not in self.left_out}
        lines = [
            f"On {self.tuning_rows:,} tuning rows, with the system cost per 100 as a mean over c0 = {c0s}:",
            *figures_table(self.candidates, self.winner),
            *(f"Left out {name}: {why}." for name, why in self.left_out.items()),
            *["The winner ties with the cheapest, and is quicker."] * (costs[self.winner] > min(costs.values())),
            f"The winner's flags: {self.flags}",
        ]
        return "\n".join(lines)


def figures_table(candidates: Sequence[CandidateFigures], winner: str) -> list[str]:
    width = max(len(each.name) for each in candidates)
    return [
        f"  {'':<{width}}   Error  System cost  ms an input",
        *(
            f"{'*' if each.name == winner else ' '} {each.name:<{width}}"
            f"  {each.error:5.1f}%  {each.system_cost:11.2f}  {each.latency_ms:11.2f}"
            for each in candidates
        ),
    ]


def comparison_key(config: FitConfig, dataset: Dataset) -> str:
    options = config.model_dump(mode="json", exclude={"data": {"data", "more_data"}})
    return _digest([options, dataset.fingerprint, version("deferral-service")])


def setup_key(config: FitConfig, dataset: Dataset) -> str:
    spec = dataset.inputs.default_spec()
    inputs = [spec.kind, *([spec.has_text, bool(spec.fields)] if isinstance(spec, RowSpec) else [])]
    return _digest([config.choice_options(), config.precision, config.costs, inputs])


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def learning_rows(dataset: Dataset) -> int:
    return len(dataset.rows("train")) + len(dataset.rows("validation"))


def earlier_comparison(
    config: FitConfig, dataset: Dataset, store: Store, name: str | None
) -> tuple[str, CandidateComparison] | None:
    """Returns a version of this name and its comparison, if that still holds.

    It does for a repeat of the same fit, and for a refit of the promoted version on not many more rows.
    """
    if not (name and (versions := store.versions(name))):
        return None
    key, refitted = comparison_key(config, dataset), store.promoted(name) if dataset.exported.any() else None
    for each in reversed(versions):
        if (manifest := peek_manifest(store.root / name / str(each))) and COMPARISON in manifest.recipe:
            found = CandidateComparison.model_validate(manifest.recipe[COMPARISON])
            same_setup = found.setup == setup_key(config, dataset)
            if found.key == key or (each == refitted and same_setup and learning_rows(dataset) < _GROWTH * found.rows):
                return f"{name}@{each}", found
    return None
