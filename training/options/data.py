"""The options that name a data set and its split. A bundle's recipe keeps them, so its rows can be found again."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from model_store.errors import DeferralError
from model_store.flags import flag
from model_store.spelling import DecimalMark, fold

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
# What --expert takes, beside the names in an experts file.
EXPERT_CHOICE = re.compile(r"column|model:.+|specialist:[0-9]{1,9}:(0?\.[0-9]+|[01](\.0*)?)")


class DataOptions(BaseModel):
    """Where the rows are, what their columns mean, and the seed of their split."""

    model_config = ConfigDict(frozen=True)

    data: str = flag(
        "digits",
        "a table, class folders, digits (default), synthetic, cifar10 or cifar100; give several to use them all",
        section="the data",
        repeats=True,
    )
    more_data: tuple[str, ...] = ()  # Each --data after the first.
    label_column: str = flag("label", "the column with the true class", "COLUMN")
    expert_column: str = flag("expert", "the column with the expert's answer", "COLUMN")
    image_column: str = flag("image", "the column with the image", "COLUMN")
    text_column: tuple[str, ...] = flag(
        (), "columns of free text, beside any that are found to hold it", "COLUMN", repeats=True
    )
    text_alone: bool = False  # Whether the input is one text, whatever else the table has, as `for_kind` sets it.
    expert_name_column: str | None = flag(
        None, "the column that names the expert, in a table with a row for each answer", "COLUMN"
    )
    classes: tuple[str, ...] = flag(
        (), "the classes, or a file of them with any descriptions (default: those in the labels)", "NAME", repeats=True
    )
    descriptions: dict[str, str] = {}  # By class, from --classes or --experts.
    group_column: str | None = flag(
        None, "rows that share a value here, such as a patient's id, stay in one split", "COLUMN"
    )
    ignore: tuple[str, ...] = flag((), "columns to leave out", "COLUMN", repeats=True)
    categorical: tuple[str, ...] = flag(
        (), "columns to read as categories, even if they hold numbers", "COLUMN", repeats=True
    )
    decimal: DecimalMark | None = flag(None, "the decimal mark, where the table leaves it in doubt")
    experts: str | None = flag(None, "the service's experts file, for asking its url or llm expert", "FILE.toml")
    max_calls: NonNegativeInt = flag(1000, "ask that expert about a sample of at most N rows", "N")
    scores: bool = False  # Whether the score:CLASS columns are a classifier's output, as `for_kind` sets it.
    seed: NonNegativeInt = 0
    # Never saved, so a recipe that turns it off finds its own rows again, and a refit of it still gets the default.
    near_duplicates_together: bool = Field(True, exclude=True)
    expected_columns: tuple[str, ...] = Field((), exclude=True)  # They tell the header of a table with no labels.
    # Arrow tables in memory. A source with one of these names is read from there, and messages call it by that name.
    tables: Mapping[str, Any] = Field({}, exclude=True, repr=False)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.data, *self.more_data)

    def for_kind(self, kind: str) -> Self:
        """Returns the options for a model of this kind. One of texts takes one column, whatever else the table has."""
        if kind == "score":
            return self.model_copy(update={"scores": True})
        return self.model_copy(update={"text_alone": True}) if kind == "text" else self

    def with_lone_text(self, column: str | None) -> Self:
        """Returns the options for which this column, if there is one, is the whole input."""
        return self if column is None else self.model_copy(update={"text_column": (column,), "text_alone": True})

    def after_fit(self, given: Mapping[str, Any]) -> Self:
        """Returns the options for reading rows for a bundle that was fitted with these. `given` overrides them.

        A remote expert's answers come from the cache: only an explicit --max-calls spends more.
        """
        # The bundle names its features, so another file needn't have the columns that the fit left out of them.
        roles = {"split", fold(self.expert_column)}
        ignored = [column for column in self.ignore if fold(column) in roles]
        more = () if "data" in given else self.more_data
        return self.model_validate(dict(self) | {"ignore": ignored, "more_data": more, "max_calls": 0} | dict(given))


def check_expert_choice(choice: str, experts_file: str | None = None) -> None:
    if experts_file and choice == "column":
        raise DeferralError("--experts goes with --expert NAME, which says whom to ask")
    if not experts_file and not EXPERT_CHOICE.fullmatch(choice):
        raise DeferralError(
            "--expert must be column, model:NAME or specialist:CLASSES:ACCURACY with an accuracy from 0 to 1,"
            f" or a name in --experts FILE, not {choice!r}"
        )
