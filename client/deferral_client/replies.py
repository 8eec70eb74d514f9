"""The service's replies as typed values. A field that a newer service adds is passed over, and stays in `raw`."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

T = TypeVar("T")


@dataclass(frozen=True)
class Likely:
    label: str
    probability: float


@dataclass(frozen=True)
class ModelAnswer:
    name: str
    version: int
    label: str | None  # None for a blank bundle that makes no guess.
    confidence: float
    top: tuple[Likely, ...] | None = None


@dataclass(frozen=True)
class Expert:
    kind: str
    name: str | None


@dataclass(frozen=True)
class Consultation:
    expert: str
    status: str
    label: str | None
    c0: float
    money: float


@dataclass(frozen=True)
class Cost:
    consultation: float
    expected_error: float
    expected: float
    realized: float | None


@dataclass(frozen=True, kw_only=True)
class Decision:
    id: str
    reference: str | None = None
    decision: Literal["predict", "defer"]
    status: Literal["answered", "pending", "unanswered"]
    label: str | None
    answered_by: Literal["model", "expert", "combined", "fallback"] | None
    reason: str
    model: ModelAnswer
    truncated: bool | None = None
    expert_accuracy: float
    gain: float
    c0: float
    threshold: float
    policy_version: int
    expert: Expert
    gains: dict[str, float] = field(default_factory=dict)
    consultations: tuple[Consultation, ...] = ()
    created_at: datetime
    answered_at: datetime | None
    truth: str | None
    cost: Cost
    dry_run: bool = False
    input_dropped: bool = False
    raw: dict[str, Any] = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class Case:
    """A claimed case, with the lease on it."""

    id: str
    expert: str = "default"
    lease: str = field(repr=False)
    expires_at: datetime
    opened_at: datetime
    input_kind: str
    context: dict[str, Any] | None = None
    model_label: str | None
    classes: tuple[str, ...] = ()
    raw: dict[str, Any] = field(repr=False, compare=False)


def read(kind: Callable[..., T], document: Any) -> T:
    """Returns a document as a `kind`. Raises TypeError or ValueError if it is of another shape."""
    return cast(T, _reader(kind)(document))


@cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """Returns the function that reads JSON as a `kind`. Looking into the types takes far longer than the reading."""
    if isinstance(kind, type) and is_dataclass(kind):
        return _fields_reader(kind)
    if isinstance(kind, UnionType) and (inner := _reader(get_args(kind)[0])) is not _as_sent:  # Always with None.
        return lambda sent: None if sent is None else inner(sent)
    if get_origin(kind) is tuple:
        item = _reader(get_args(kind)[0])
        return lambda sent: tuple(map(item, sent))
    return datetime.fromisoformat if kind is datetime else _as_sent


def _fields_reader(kind: Any) -> Callable[[Any], Any]:
    readers = {each.name: _reader(cast(Any, each.type)) for each in fields(kind)}
    converted = [(name, reader) for name, reader in readers.items() if reader is not _as_sent]

    def read_fields(sent: Any) -> Any:
        known = {**sent, "raw": sent}
        values = {name: known[name] for name in readers if name in known}
        for name, reader in converted:
            if name in values:
                values[name] = reader(values[name])
        return kind(**values)

    return read_fields


def _as_sent(sent: Any) -> Any:
    return sent
