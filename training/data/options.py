"""What names a data set and its split. A bundle's recipe keeps it, so that the same rows can be found again."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from model_store.cases_table import TEXT
from model_store.inputs.numbers import DecimalMark
from model_store.spelling import fold


class DataOptions(BaseModel):
    model_config = ConfigDict(frozen=True)

    data: str = "digits"
    more_data: tuple[str, ...] = ()  # Each --data after the first.
    label_column: str = "label"
    expert_column: str = "expert"
    expert_name_column: str | None = None
    image_column: str = "image"
    text_column: str | None = None
    classes: tuple[str, ...] = ()  # Without them, the labels say what the classes are.
    group_column: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    experts: str | None = None  # The file that names an expert to ask.
    max_calls: NonNegativeInt = 1000
    scores: bool = False  # Whether the score:CLASS columns are a classifier's output, as `for_kind` sets it.
    seed: NonNegativeInt = 0
    copies_together: bool = True  # False only to find the rows of a bundle from release 0.1.0 again.
    near_duplicates_together: bool = True  # Likewise, of a bundle from 0.2.0.
    expected_columns: tuple[str, ...] = Field((), exclude=True)  # They tell the header of a table with no labels.

    @classmethod
    def from_recipe(cls, recipe: object) -> Self:
        """A recipe that doesn't mention copies, or near-duplicates, is from a fit that split them like other rows."""
        options = cls.model_validate(recipe)
        unmentioned = {"copies_together", "near_duplicates_together"} - options.model_fields_set if recipe else set()
        return options.model_copy(update=dict.fromkeys(unmentioned, False))

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.data, *self.more_data)

    def for_kind(self, kind: str) -> Self:
        """A model of texts takes the column of that name, whatever other columns there are."""
        if kind == "score":
            return self.model_copy(update={"scores": True})
        return self.model_copy(update={"text_column": self.text_column or TEXT}) if kind == "text" else self

    def after_fit(self, given: Mapping[str, Any]) -> Self:
        """How to read rows for the bundle that was fitted with these options, where `given` overrides them.

        A remote expert's answers come from the cache: only an explicit --max-calls spends more.
        """
        # The bundle names its features, so another file needn't have the columns that the fit left out of them.
        roles = {"split", fold(self.expert_column)}
        ignored = [column for column in self.ignore if fold(column) in roles]
        more = () if "data" in given else self.more_data
        return self.model_validate(
            self.model_dump() | {"ignore": ignored, "more_data": more, "max_calls": 0} | dict(given)
        )
