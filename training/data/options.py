"""What names a data set and its split. A bundle's recipe keeps it, so that the same rows can be found again."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from model_store.spelling import fold
from training.data.numbers import DecimalMark


class DataOptions(BaseModel):
    model_config = ConfigDict(frozen=True)

    data: str = "digits"
    more_data: tuple[str, ...] = ()  # Each --data after the first.
    label_column: str = "label"
    expert_column: str = "expert"
    image_column: str = "image"
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    decimal: DecimalMark | None = None
    seed: NonNegativeInt = 0

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.data, *self.more_data)

    def after_fit(self, given: Mapping[str, Any]) -> Self:
        """How to read rows for the bundle that was fitted with these options, where `given` overrides them."""
        # The bundle names its features, so another file needn't have the columns that the fit left out of them.
        roles = {"split", fold(self.expert_column)}
        ignored = [column for column in self.ignore if fold(column) in roles]
        more = () if "data" in given else self.more_data
        return self.model_validate(self.model_dump() | {"ignore": ignored, "more_data": more} | dict(given))
