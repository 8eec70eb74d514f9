"""How the table of reviewed cases is spelt. The service writes it, and training reads it."""

import re

from model_store.spelling import fold

ID, LABEL, EXPERT, IMAGE, LABEL_SOURCE = "decision_id", "label", "expert", "image", "label_source"
BOOKKEEPING = (ID, LABEL, EXPERT, LABEL_SOURCE, "sampling_probability")
RESERVED = frozenset({*BOOKKEEPING, IMAGE, "split"})

_FEATURE = "feature:"
# Apostrophes count, so that text which already starts with one is told from text that was given one.
_FORMULA = re.compile(r"'*(\s*[-+=@－＋＝＠]|[\t\r\n])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def to_cell(text: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def from_cell(cell: str) -> str:
    return cell[1:] if to_cell(cell[1:]) == cell else cell


def role(column: str) -> str | None:
    """Which reserved column this is, however it has been retyped. None for a feature."""
    name = re.sub(r"[- ]", "_", fold(column))
    return name if name in RESERVED else None


def to_column(feature: str) -> str:
    """A feature keeps its name, unless that would be taken for something else."""
    taken = role(feature) or fold(feature).startswith(_FEATURE) or to_cell(feature) != feature
    return _FEATURE + feature if taken else feature


def from_column(column: str) -> str:
    return column[len(_FEATURE) :] if column.lower().startswith(_FEATURE) else column
