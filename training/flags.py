"""From a command's flags to its validated settings."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from model_store.errors import DeferralError

Settings = TypeVar("Settings", bound=BaseModel)


def from_flags(model: type[Settings], flags: Mapping[str, Any]) -> Settings:
    """Takes the flags that are fields of `model`. A bad value is refused under its flag's name."""
    try:
        return model.model_validate({name: value for name, value in flags.items() if name in model.model_fields})
    except ValidationError as error:
        problem = error.errors()[0]
        flag = [part for part in problem["loc"] if isinstance(part, str)][-1].replace("_", "-")
        raise DeferralError(f"--{flag} {problem['input']}: {problem['msg'].lower()}") from None
