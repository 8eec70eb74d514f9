"""The base classes of a kind of input. Nothing outside a kind's own file looks at a raw input's Python type."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from model_store.errors import InputError

# An input as its sender gave it. Its kind alone knows what it holds.
RawInput: TypeAlias = Any
Tensor = NDArray[Any]
# Takes a file's content and suffix, and gives its path as the table of cases should have it.
SaveFile = Callable[[bytes, str], str]

Raw = TypeVar("Raw")


class Body(NamedTuple):
    content: bytes
    media_type: str


class FeatureTolerance(NamedTuple):
    """How a request's features may differ from a version's own. The names are folded."""

    optional: frozenset[str] = frozenset()  # One that is left out is a gap.
    ignored: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _ToleranceSource:
    # Two specs that differ only in this give the same tensor for any input that both take.
    ask: Callable[[], FeatureTolerance] = field(default=FeatureTolerance, compare=False)


class Spec(BaseModel):
    """One bundle's preprocessing, which travels in its manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    _tolerance: _ToleranceSource = _ToleranceSource()

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> type[np.generic]:
        return np.float32

    @property
    def file_names(self) -> tuple[str, ...]:
        """What is too large for a manifest lies beside it."""
        return ()

    @abstractmethod
    def encode(self, raw: RawInput) -> Tensor: ...

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        """Encodes an input, or returns None if that would hold up an event loop."""
        return self.encode(raw)

    def encode_tiny(self, raws: Sequence[RawInput]) -> tuple[Tensor, dict[int, Exception | None]]:
        """Returns a batch of what `encode_if_tiny` encodes, and by position each other input's error, if it has one."""
        tensors = []
        others: dict[int, Exception | None] = {}
        for position, raw in enumerate(raws):
            try:
                if (tensor := self.encode_if_tiny(raw)) is None:
                    others[position] = None
                else:
                    tensors.append(tensor)
            except Exception as error:  # The rest go on.
                others[position] = error
        return np.array(tensors), others

    def encode_unless_large(self, raw: RawInput) -> Tensor | Callable[[], Tensor]:
        """Encodes an input. If that needs much memory, returns the work instead, for the caller to do in turn."""
        return self.encode(raw)

    def truncated(self, encoded: Tensor) -> bool | None:
        """Returns whether the model saw only a part of this input, or None for a kind that is never cut."""
        return None

    def files(self) -> dict[str, bytes]:
        return {}

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        return self

    def with_tolerance(self, ask: Callable[[], FeatureTolerance]) -> Self:
        """Returns a copy that calls `ask` for each input with other features, since the answer may change."""
        copy = self.model_copy()
        copy._tolerance = _ToleranceSource(ask)
        return copy

    def identity(self, raw: RawInput) -> bytes:
        """Returns bytes that are equal for copies of one input."""
        return self.encode(raw).tobytes()

    def blank(self) -> Tensor:
        """Returns an input that any working graph can score."""
        return np.zeros(self.shape, self.dtype)

    def noise(self, rows: int, random: np.random.Generator) -> Tensor:
        """Returns a batch on which to try a graph when there is no data."""
        return random.integers(256, size=(rows, *self.shape)).astype(self.dtype)


class InputKind(ABC, Generic[Raw]):
    """How an input is received, fingerprinted, stored, forwarded, shown and exported, whatever the bundle."""

    name: ClassVar[str]  # As a spec's `kind`, and in the ledger.
    expected: ClassVar[str]  # It ends the sentence "this model takes …".
    batch_rows: ClassVar[int]  # How many to score at once, offline.
    bare_media_type: ClassVar[str | None] = None  # A body of this type is the input, even if it looks like JSON.
    fit_flags: ClassVar[str] = ""  # What a fit needs to take a table for this kind, each after a space.

    # In a request's JSON.
    json_field: ClassVar[str]
    json_type: ClassVar[type]
    json_shape: ClassVar[str]
    json_schema: ClassVar[Mapping[str, object]]
    json_example: ClassVar[object]
    json_beside: ClassVar[str | None] = None  # A second field that the input may have.

    @abstractmethod
    def from_json(self, value: Any) -> Raw:
        """Returns the input in a request's `json_field`, whose `value` is a `json_type`."""

    def joined(self, raw: Raw, beside: object) -> Raw:
        """Returns the input with the value of the field `json_beside` added."""
        return raw

    def from_file(self, content: bytes) -> Raw:
        """Returns the input in a bare body, or in a form's file."""
        raise self.refusal()

    def refusal(self) -> InputError:
        """Returns the error for an input of another kind."""
        return InputError(f"this model takes {self.expected}")

    @abstractmethod
    def stored(self, raw: Raw) -> bytes: ...

    @abstractmethod
    def restored(self, content: bytes) -> Raw: ...

    def fingerprint(self, raw: Raw) -> bytes:
        """Returns the same bytes however an input was sent. Ledgers hold their hashes, so they must never change."""
        return self.stored(raw)

    @abstractmethod
    def as_request(self, raw: Raw) -> Body:
        """Returns what to send to another service's /predict."""

    @abstractmethod
    def for_reviewer(self, raw: Raw) -> Body: ...

    def is_large(self, raw: Raw) -> bool:
        """Returns whether `for_reviewer` needs so much memory that a service does it for one input at a time."""
        return False

    def as_json(self, raw: Raw) -> dict[str, object]:
        """Returns the input as a request's JSON, to which other fields can be added."""
        return dict(orjson.loads(self.as_request(raw).content))

    def beside_context(self, raw: Raw) -> Body:
        """Returns what a reviewer sees of an input when a context is shown too."""
        return self.for_reviewer(raw)

    @abstractmethod
    def columns(self, example: Raw) -> list[str]:
        """Returns the columns that hold inputs like this one, in a table of cases."""

    def widened(self, columns: Sequence[str], others: Iterable[Raw]) -> list[str]:
        """Returns the columns with any that `others` add. A kind whose columns never vary doesn't read them."""
        return list(columns)

    @abstractmethod
    def cells(self, raw: Raw, columns: Sequence[str], save: SaveFile) -> list[object]:
        """Returns an input's cells in a table of cases. An InputError's words follow a count of such cases."""


class Input(NamedTuple):
    """A raw input with its kind, and any context that was sent beside it."""

    kind: InputKind[Any]
    raw: RawInput
    context: bytes | None = None  # A JSON object, for reviewers and remote experts. A model is given `raw` alone.

    def as_request(self) -> Body:
        if self.context is None:
            return self.kind.as_request(self.raw)
        document = self.kind.as_json(self.raw) | {"context": orjson.loads(self.context)}
        return Body(orjson.dumps(document), "application/json")

    def for_reviewer(self) -> Body:
        """Returns what a reviewer sees of the input, apart from its context."""
        return self.kind.for_reviewer(self.raw) if self.context is None else self.kind.beside_context(self.raw)
