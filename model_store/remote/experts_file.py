"""The reader of the TOML file that names the experts. Values stay out of its errors, since a URL may hold a secret."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from model_store.errors import DeferralError
from model_store.spelling import fold, tidy

_LONGEST_NAME = 200
_SEEDS = ("c0", "price")

_Options = TypeVar("_Options", bound=BaseModel)


class ExpertEntry(NamedTuple):
    name: str
    kind: str
    seeds: dict[str, Any]  # For the policy.
    options: dict[str, Any]  # For its kind.


def read_experts(path: Path) -> list[ExpertEntry]:
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DeferralError(f"can't read {path} ({error.strerror})") from error
    except ValueError as error:
        raise DeferralError(f"{path} is not valid TOML: {error}") from error
    entries: dict[str, ExpertEntry] = {}
    for name, table in tables.items():
        with errors_naming(path, name):
            if fold(name) in entries:
                raise DeferralError("it is there twice, in spellings that differ only in case or spaces")
            entries[fold(name)] = _entry(tidy(name), table)
    if not entries:
        raise DeferralError(f'{path} names no expert; start each with [NAME] and a line such as kind = "queue"')
    return list(entries.values())


@contextmanager
def errors_naming(path: Path, name: str) -> Iterator[None]:
    """Puts the file and the expert's name before the message of any error."""
    try:
        yield
    except DeferralError as error:
        raise DeferralError(f"{path}, [{name}]: {error}") from None


def validate_options(model: type[_Options], given: Mapping[str, object]) -> _Options:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem, known = error.errors()[0], ", ".join([*_SEEDS, *model.model_fields])
        unknown = problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1
        cause = f"it is unknown; this kind takes {known}" if unknown else problem["msg"].removeprefix("Value error, ")
        raise DeferralError(f"{'.'.join(map(str, problem['loc'][:2]))}: {cause}") from None


def _entry(name: str, table: object) -> ExpertEntry:
    if not isinstance(table, dict):
        raise DeferralError("every setting must come under an expert's [NAME]")
    if not (name and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise DeferralError(f"a name must be 1 to {_LONGEST_NAME} printable characters")
    options = dict(table)
    kind = fold(str(options.pop("kind", "")))
    return ExpertEntry(name, kind, {field: options.pop(field) for field in _SEEDS if field in options}, options)
