"""What each mistake costs, as people write it and as the rule takes it, and what decisions then cost."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import orjson
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from model_store.errors import DeferralError
from model_store.spelling import fold

MAX_COST = 1_000_000
_EXAMPLE = '{"high": {"low": 10}} for truth → answer → cost'
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_CLASSES_SHOWN = 20

Mistake = Annotated[float, Field(ge=0, le=MAX_COST, allow_inf_nan=False)]
# Truth → answer → cost. A mistake that it leaves out costs 1.
CostTable = dict[str, dict[str, Mistake]] | Literal["distance"]
# L[truth, answer]. None stands for every mistake costing 1, which needs no K × K numbers.
CostMatrix = NDArray[np.float64] | None


class CostsError(DeferralError):
    """A table of costs is malformed, or doesn't suit the classes."""


def read_costs(given: str) -> CostTable:
    """Reads the value of --costs: `distance`, JSON, or the path of a file of JSON."""
    if fold(given) == "distance":
        return "distance"
    source, text = "--costs", given
    if not given.lstrip().startswith(("{", "[")):
        try:
            source, text = given, Path(given).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it isn't UTF-8"
            raise CostsError(f"can't read {given} ({cause}); --costs takes a file, distance, or {_EXAMPLE}") from error
    try:
        table = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise CostsError(f"{source} is not valid JSON at {where}: {error.msg}; write it as {_EXAMPLE}") from None
    try:
        return checked_costs(table)
    except CostsError as error:
        raise CostsError(f"{source}: {error}") from None


def checked_costs(table: object) -> CostTable:
    """Returns the table if it is well formed. `cost_matrix` checks it against the classes."""
    if table == "distance":
        return "distance"
    if not isinstance(table, dict):
        raise CostsError(f'it must be an object, such as {_EXAMPLE}, or "distance"')
    for truth, answers in table.items():
        if not isinstance(answers, dict):
            raise CostsError(f"{truth[:60]!r} must hold a cost for each answer, such as {_EXAMPLE}")
        for answer, cost in answers.items():
            if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost <= MAX_COST:
                raise CostsError(f"{truth[:60]!r} → {answer[:60]!r} must be a number from 0 to {MAX_COST:,}")
    return table


def with_text_keys(table: object) -> object:
    """Returns a Python table as JSON would hold it. Its classes may be numbers, and its costs NumPy's."""
    if isinstance(table, Mapping):
        return {str(key): with_text_keys(value) for key, value in table.items()}
    return table.item() if isinstance(table, np.number) else table


def cost_matrix(table: CostTable | None, classes: Sequence[str]) -> CostMatrix:
    if not table:
        return None
    equal = 1 - np.eye(len(classes))
    if table == "distance":
        rank = np.argsort([classes.index(name) for name in in_order(classes)])
        matrix = np.abs(rank[:, None] - rank).astype(np.float64)
    else:
        matrix = equal.copy()
        indices, seen = {fold(name): index for index, name in enumerate(classes)}, set()
        for truth, answers in table.items():
            row = _index(truth, indices, classes)
            for answer, cost in answers.items():
                if (cell := (row, _index(answer, indices, classes))) in seen:
                    raise CostsError(f"costs: {truth!r} → {answer!r} is given twice")
                if cell[0] == cell[1] and cost:
                    raise CostsError(f"costs: {truth!r} → {answer!r} is a right answer, which must cost 0")
                seen.add(cell)
                matrix[cell] = cost
    return None if np.array_equal(matrix, equal) else matrix


def shared_cost_matrix(table: CostTable | None, classes: tuple[str, ...]) -> CostMatrix:
    """Returns the matrix without the mistakes of classes that only another version of the model has.

    The same table gives the same array, by which `Channels.cost_sums` knows it again.
    """
    return _shared_cost_matrix(orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY), classes) if table else None


@lru_cache(8)
def _shared_cost_matrix(table: bytes, classes: tuple[str, ...]) -> CostMatrix:
    return cost_matrix(among(orjson.loads(table), classes), classes)


def named_classes(table: CostTable | None) -> list[str]:
    if not isinstance(table, dict):
        return []
    return list(dict.fromkeys(name for truth, answers in table.items() for name in (truth, *answers)))


def among(table: CostTable | None, classes: Sequence[str]) -> CostTable | None:
    """Returns the table without the mistakes that involve any other class."""
    if not isinstance(table, dict):
        return table
    known = set(map(fold, classes))
    return {
        truth: {answer: cost for answer, cost in answers.items() if fold(answer) in known}
        for truth, answers in table.items()
        if fold(truth) in known
    }


def in_order(classes: Sequence[str]) -> list[str]:
    """Orders the classes for `distance`: by the first number in each name if all have one, or else as they are."""
    numbers = {name: float(found[0]) for name in classes if (found := _NUMBER.search(name))}
    return sorted(classes, key=numbers.__getitem__) if len(numbers) == len(classes) else list(classes)


def _index(name: str, indices: dict[str, int], classes: Sequence[str]) -> int:
    if fold(name) not in indices:
        known = ", ".join(classes[:_CLASSES_SHOWN]) + (", …" if len(classes) > _CLASSES_SHOWN else "")
        raise CostsError(f"costs: {name[:60]!r} is not one of the model's classes: {known}")
    return indices[fold(name)]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a repeated key, since JSON would keep the last and silently drop the other's costs."""
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise CostsError(f"costs: {name!r} is given twice in one object")
        found[name] = value
    return found


class Cost(NamedTuple):
    """The cost of one decision, or of several added up."""

    consultation: float
    expected_error: float

    @property
    def expected(self) -> float:
        return self.consultation + self.expected_error

    def realized(self, mistakes: float) -> float:
        return self.consultation + mistakes


def mistake_costs(truth: ArrayLike, labels: ArrayLike, costs: CostMatrix) -> NDArray[np.float64]:
    """Returns the cost of each label given its truth. Both are class indices."""
    return (
        np.not_equal(truth, labels).astype(np.float64)
        if costs is None
        else costs[np.asarray(truth), np.asarray(labels)]
    )


def realized_costs(
    deferred: ArrayLike, model_right: ArrayLike, expert_right: ArrayLike, c0: float
) -> NDArray[np.float64]:
    """Returns each row's cost once the truth is known. `expert_right` may be a probability."""
    return np.where(deferred, c0 + 1 - np.asarray(expert_right, np.float64), 1 - np.asarray(model_right, np.float64))


def per_hundred(total: float, decisions: int) -> float:
    """Returns a total cost as a system cost, which is per 100 inputs."""
    return 100 * total / decisions


def system_cost(deferred: ArrayLike, model_right: ArrayLike, expert_right: ArrayLike, c0: float) -> float:
    return per_hundred(float(realized_costs(deferred, model_right, expert_right, c0).mean()), 1)
