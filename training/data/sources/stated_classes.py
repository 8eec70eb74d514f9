"""The classes that a user states, and their descriptions: from --classes, and from an experts file."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from model_store.remote.experts_file import errors_naming, read_experts, validate_options
from model_store.remote.prompt import ClassNote
from model_store.spelling import fold, quoted, tidy
from training.data.dataset import DataError, naming_unreadable
from training.data.sources import TABLE_FORMATS, open_table
from training.data.tables.table import LINES_SEARCHED, find_column, text_column
from training.options.data import DataOptions

_DESCRIPTION = "description"
_NAME_COLUMNS = ("class", "name", "label")
_TABLES_ONLY = (".parquet", ".xlsx", ".xlsm", ".json", ".jsonl", ".ndjson")
_SEPARATOR = re.compile(r"[,;\t|]")


class _Described(BaseModel):
    classes: dict[str, str | ClassNote] = {}


def read_classes(given: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    """Returns each class of --classes, in order, with its description or "".

    It takes names, one file with a name on each line, one table of names and descriptions, or a mapping of those.
    """
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = _from_file(given[0]) if len(given) == 1 else [(name, "") for name in given]
    if nameless := [text for name, text in pairs if text.strip() and not fold(name)]:
        raise DataError(f"--classes has no name for the description {quoted(nameless)}")
    pairs = [(tidy(name), text.strip()) for name, text in pairs if fold(name)]
    if twice := [name for name, count in Counter(fold(name) for name, _ in pairs).items() if count > 1]:
        raise DataError(f"--classes has {quoted(twice)} more than once")
    if len(pairs) < 2:
        raise DataError(f"--classes needs two or more names, one on each line of a file, and has {len(pairs)}")
    return dict(pairs)


def experts_descriptions(file: str) -> dict[str, str]:
    """Returns the descriptions that an experts file gives its experts. Of several for one class, the first counts."""
    path, found = Path(file).expanduser(), []
    for entry in read_experts(path):
        with errors_naming(path, entry.name):
            notes = validate_options(_Described, entry.options).classes
        found.append({name: note if isinstance(note, str) else note.description for name, note in notes.items()})
    return merged_descriptions(*found)


def merged_descriptions(*sources: Mapping[str, str]) -> dict[str, str]:
    """Returns each class's first description that isn't empty, however the sources spell the class."""
    found: dict[str, tuple[str, str]] = {}
    for name, text in (pair for source in sources for pair in source.items()):
        if text.strip():
            found.setdefault(fold(name), (name, text.strip()))
    return dict(found.values())


def _from_file(name: str) -> list[tuple[str, str]]:
    path = Path(name).expanduser()
    if path.suffix.lower() in _TABLES_ONLY:
        return _from_table(name)
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError):
        raise DataError(
            f"--classes takes two or more names, or a UTF-8 file with one on each line; {name!r} is neither"
        ) from None
    return _from_table(name) if _has_header(path, lines) else [(line, "") for line in lines]


def _has_header(path: Path, lines: Sequence[str]) -> bool:
    """Returns whether the lines are a table's. Only a header tells, since a name may hold a comma."""
    rows = [{fold(cell).strip('"') for cell in _SEPARATOR.split(line)} for line in lines[:LINES_SEARCHED]]
    if path.suffix.lower() in (".csv", ".tsv") and rows and len(rows[0]) > 1 and _DESCRIPTION in rows[0]:
        return True
    return any(_DESCRIPTION in cells and cells.intersection(_NAME_COLUMNS) for cells in rows)


def _from_table(name: str) -> list[tuple[str, str]]:
    path, wanted = Path(name).expanduser(), "the columns class and description"
    options = DataOptions(data=name, expected_columns=(_DESCRIPTION, *_NAME_COLUMNS))
    with naming_unreadable(path):
        table = open_table(path, options, f"--classes takes {TABLE_FORMATS} with {wanted}")
        if table is None:
            raise DataError(f"--classes takes a file, and {name!r} is a folder")
        descriptions = find_column(table, _DESCRIPTION)
        others = [column for column in table.columns if column != descriptions]
        named = [column for each in _NAME_COLUMNS if (column := find_column(table, each))]
        if descriptions is None or not (named or len(others) == 1):
            raise DataError(f"a table for --classes needs {wanted}, and {path} has {quoted(table.columns)}")
        return list(zip(text_column(table, (named or others)[0]), text_column(table, descriptions), strict=True))
