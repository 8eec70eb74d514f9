"""What names a data set and its split. A bundle's recipe keeps it, so that the same rows can be found again."""

from pydantic import BaseModel, ConfigDict, NonNegativeInt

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
