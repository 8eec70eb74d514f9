"""A bundle's description, as stored in manifest.json, and the upgrade of one that an earlier release wrote."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from model_store.inputs import InputSpec
from model_store.rule.costs import CostTable
from model_store.spelling import fold, missing_from

FORMAT_VERSION = 3
DEFAULT_C0 = 0.1
# In the recipe of a blank bundle, and of one whose own recipe names cases that are gone.
REFIT_FLAGS = "refit_flags"
# In the recipe of a blank bundle that guesses: its encoder.
GUESSED_BY = "guessed_by"
# The data that a recipe may name which is no file.
BUILT_IN_DATA = ("digits", "synthetic", "cifar10", "cifar100")

Precision = Literal["fp32", "fp16", "int8"]
Measure = Literal["accuracy", "agreement"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class FittedExpert(_Record):
    """The expert that the gain was learnt against."""

    kind: Literal["column", "model", "specialist", "remote", "none"]
    name: str | None = None  # The column, the bundle's or the remote expert's name, or "specialist:N:P".
    version: int | None = None  # Of a bundle.
    simulated: bool = False


class HeldOut(_Record):
    """Figures of the exported graph at the bundle's c0, on rows that nothing was fitted or chosen on."""

    rows: int
    # With "agreement" there was no truth, and `model_accuracy` is how often the model gave the expert's answer.
    measure: Measure = "accuracy"
    model_accuracy: float
    expert_accuracy: float | None
    deferral_rate: float
    # Times 100, by strategy: "deferral", "model_alone", "expert_alone", "confidence_threshold".
    system_cost: dict[str, float]
    # The 0th to 100th percentiles, which live traffic is compared with. Empty if the rows are no sample of traffic.
    gain_percentiles: tuple[float, ...]


class FittedRows(_Record):
    """Digests by which a fit's rows are known again, in any file and any order."""

    tested: str  # Of all its test inputs.
    learnt: int  # How many training and validation rows it had.
    sample: str  # Short digests of some of those, with spaces between.


class Task(_Record):
    """The prompt whose answers a proxy's model learns."""

    id: str = ""  # A digest of the language model's name, the schema and every message but the last.
    model: str = ""
    instructions: str = ""  # The start of the system message.


class Manifest(_Record):
    """Everything but the graph that is needed to use a bundle, and how it was fitted."""

    format_version: int = FORMAT_VERSION
    created_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    classes: tuple[str, ...] = Field(min_length=2)
    input: InputSpec
    c0: float = Field(ge=0)
    calibrated: bool
    precision: Precision = "fp32"
    expert: FittedExpert  # The first, of several.
    expert_unchecked: bool = False  # No row had both an expert's answer and the truth.
    # Those that have a channel, in the order of the graph's outputs. With none, the graph's own gain is all there is.
    experts: tuple[str, ...] = ()
    costs: CostTable | None = None  # Like c0, it only seeds a policy.
    recipe: dict[str, JsonValue] = {}
    held_out: HeldOut | None = None
    fitted_rows: FittedRows | None = None
    cautions: tuple[str, ...] = ()  # What the data couldn't show, which whoever serves the bundle must know.
    task: Task | None = None  # Only a proxy's has one. Its id is empty until the proxy has seen a prompt.
    # SHA-256 by file name; the store fills it in.
    checksums: dict[str, str] = {}

    @property
    def is_blank(self) -> bool:
        """Whether the bundle has learnt nothing, so that its label is at best a guess."""
        return self.recipe.keys() - {GUESSED_BY} == {"data", REFIT_FLAGS} and self.recipe["data"] is None

    @property
    def gives_labels(self) -> bool:
        """Whether it has a label for an input. A blank bundle has one only if it guesses from the classes' names."""
        return not self.is_blank or GUESSED_BY in self.recipe

    @property
    def takes_expert_as_right(self) -> bool:
        """Whether its estimates leave out the expert's mistakes, so that they count disagreements with the expert."""
        return self.expert.kind == "none" or self.expert_unchecked

    @field_validator("classes")
    @classmethod
    def _unique(cls, classes: tuple[str, ...]) -> tuple[str, ...]:
        if len({fold(name) for name in classes}) < len(classes):
            raise ValueError("class names must differ by more than case or outer spaces")
        return classes


def upgraded(document: dict[str, Any]) -> Manifest:
    """Returns the manifest of a document in this format or any earlier one. No other code tells them apart.

    A field that an earlier format lacks has a default that means what its absence did.
    """
    manifest = Manifest.model_validate(document)  # It holds a copy of the recipe.
    if manifest.format_version < 3:
        if isinstance(data := manifest.recipe.get("data"), dict):
            # Those fits split near-duplicates like any other rows, and their splits must be drawn again.
            data.setdefault("near_duplicates_together", False)
        for flags in (manifest.recipe, manifest.recipe.get("refit_flags")):
            if isinstance(flags, dict) and isinstance(data := flags.get("data"), dict):
                _read_as_before_format_3(data, manifest.input)
        if manifest.held_out:
            manifest = _with_figures_of_format_3(manifest, manifest.held_out)
    return manifest


def _with_figures_of_format_3(manifest: Manifest, held_out: HeldOut) -> Manifest:
    """Says what only the figures showed of the expert, and drops a refit's gains, which were those of its cases."""
    if "refit_flags" in manifest.recipe:
        held_out = held_out.model_copy(update={"gain_percentiles": ()})
    return manifest.model_copy(update={"expert_unchecked": held_out.measure == "agreement", "held_out": held_out})


def _read_as_before_format_3(data: dict[str, Any], spec: InputSpec) -> None:
    """Says in a recipe what those fits took for granted: a text was the whole input, and other words categories."""
    if "text_column" in data:
        data["text_column"] = [data["text_column"]] if data["text_column"] else []
    if spec.kind == "text":
        data["text_alone"] = True
    stated = data.get("categorical", [])
    if words := missing_from((each.name for each in spec.features if each.categories is not None), stated):
        data["categorical"] = [*stated, *words]
