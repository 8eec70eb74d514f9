"""A bundle's description, as stored in manifest.json."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from model_store.inputs import InputSpec
from model_store.spelling import fold

FORMAT_VERSION = 1

Precision = Literal["fp32", "fp16", "int8"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class FittedExpert(_Record):
    """The expert that the gain was learnt against."""

    kind: Literal["column", "model", "specialist", "none"]
    name: str | None = None  # The column, the bundle's name, or "specialist:N:P".
    version: int | None = None  # Of a bundle.
    simulated: bool = False


class HeldOut(_Record):
    """Figures of the exported graph at the bundle's c0, on rows that nothing was fitted or chosen on."""

    rows: int
    model_accuracy: float
    expert_accuracy: float | None
    deferral_rate: float
    # Times 100, by strategy: "deferral", "model_alone", "expert_alone", "confidence_threshold".
    system_cost: dict[str, float]
    # The 0th to 100th percentiles, which live traffic is compared with.
    gain_percentiles: tuple[float, ...]


class Manifest(_Record):
    format_version: int = FORMAT_VERSION
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    classes: tuple[str, ...] = Field(min_length=2)
    input: InputSpec
    c0: float = Field(ge=0)
    calibrated: bool
    precision: Precision = "fp32"
    expert: FittedExpert
    recipe: dict[str, JsonValue] = {}
    held_out: HeldOut | None = None
    # SHA-256 by file name; the store fills it in.
    checksums: dict[str, str] = {}

    @field_validator("classes")
    @classmethod
    def _unique(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if len({fold(name) for name in classes}) < len(classes):
            raise ValueError("class names must differ by more than case or outer spaces")
        return classes
