"""What a kind of input must know. Nothing outside its own file looks at a raw input's Python type."""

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


class Leeway(NamedTuple):
    """How a request's features may differ from a version's own. The names are folded."""

    optional: frozenset[str] = frozenset()  # One that is left out is a gap.
    ignored: frozenset[str] = frozenset()


@dataclass(frozen=True)
class _LeewaySource:
    # Two specs that differ only in this give the same tensor for any input that both take.
    ask: Callable[[], Leeway] = field(default=Leeway, compare=False)


class Spec(BaseModel):
    """One bundle's preprocessing, which travels in its manifest."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    dtype: ClassVar[type[np.generic]]
    file_names: ClassVar[tuple[str, ...]] = ()  # What is too large for a manifest lies beside it.
    _leeway: _LeewaySource = _LeewaySource()

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def encode(self, raw: RawInput) -> Tensor: ...

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        """None if it would hold up an event loop."""
        return self.encode(raw)

    def encode_unless_large(self, raw: RawInput) -> Tensor | Callable[[], Tensor]:
        """For an input that needs much memory, the rest of the work, which the caller does one at a time."""
        return self.encode(raw)

    def truncated(self, encoded: Tensor) -> bool | None:
        """Whether the model saw only a part of this input. None for a kind that is never cut."""
        return None

    def files(self) -> dict[str, bytes]:
        return {}

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        return self

    def with_leeway(self, ask: Callable[[], Leeway]) -> Self:
        """`ask` is called for each input whose features aren't just its own, since the answer may change."""
        copy = self.model_copy()
        copy._leeway = _LeewaySource(ask)
        return copy

    def identity(self, raw: RawInput) -> bytes:
        """Equal for copies of one input."""
        return self.encode(raw).tobytes()

    def blank(self) -> Tensor:
        """An input that any working graph can score."""
        return np.zeros(self.shape, self.dtype)

    def noise(self, rows: int, random: np.random.Generator) -> Tensor:
        """A batch on which to try a graph when there is no data."""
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
        """`value` is a `json_type`."""

    def joined(self, raw: Raw, beside: object) -> Raw:
        """With the value of the field `json_beside`."""
        return raw

    def from_file(self, content: bytes) -> Raw:
        """A bare body, or a form's file."""
        raise self.refusal()

    def refusal(self) -> InputError:
        """For an input of another kind."""
        return InputError(f"this model takes {self.expected}")

    @abstractmethod
    def stored(self, raw: Raw) -> bytes: ...

    @abstractmethod
    def restored(self, content: bytes) -> Raw: ...

    def fingerprint(self, raw: Raw) -> bytes:
        """The same however the input was sent. Ledgers hold hashes of it, so it must never change."""
        return self.stored(raw)

    @abstractmethod
    def as_request(self, raw: Raw) -> Body:
        """What to send to another service's /predict."""

    @abstractmethod
    def for_reviewer(self, raw: Raw) -> Body: ...

    def is_large(self, raw: Raw) -> bool:
        """Whether `for_reviewer` needs so much memory that a service does it for one input at a time."""
        return False

    def as_json(self, raw: Raw) -> dict[str, object]:
        """As a request that can have other fields beside it."""
        return dict(orjson.loads(self.as_request(raw).content))

    def beside_context(self, raw: Raw) -> Body:
        """For a reviewer who is shown a context too."""
        return self.for_reviewer(raw)

    @abstractmethod
    def columns(self, example: Raw) -> list[str]:
        """Those that hold inputs like this one, in a table of cases."""

    def widened(self, columns: Sequence[str], others: Iterable[Raw]) -> list[str]:
        """With those that `others` add. A kind whose columns never vary doesn't read them."""
        return list(columns)

    @abstractmethod
    def cells(self, raw: Raw, columns: Sequence[str], save: SaveFile) -> list[object]:
        """An InputError says why it can't be exported, in words that follow a count of such cases."""


class Input(NamedTuple):
    kind: InputKind[Any]
    raw: RawInput
    context: bytes | None = None  # A JSON object, for reviewers and remote experts. A model is given `raw` alone.

    def as_request(self) -> Body:
        if self.context is None:
            return self.kind.as_request(self.raw)
        document = self.kind.as_json(self.raw) | {"context": orjson.loads(self.context)}
        return Body(orjson.dumps(document), "application/json")

    def for_reviewer(self) -> Body:
        """Without the context."""
        return self.kind.for_reviewer(self.raw) if self.context is None else self.kind.beside_context(self.raw)
