"""How the tables that Deferral writes, and may read again, are spelt: reserved columns and escaped formulas.

A spreadsheet that splits on another separator than the file's, as on semicolons in much of Europe, sees our quotes in
the middle of a cell, where they protect nothing. So a formula is escaped wherever it might start a cell or a row.
"""

import re
from collections.abc import Iterable
from functools import cache

from model_store.spelling import fold

ID, LABEL, EXPERT, IMAGE, LABEL_SOURCE = "decision_id", "label", "expert", "image", "label_source"
TEXT = "text"  # Not reserved: beside other columns, it is a feature like any other.
SAMPLING_PROBABILITY = "sampling_probability"
BOOKKEEPING = (ID, LABEL, EXPERT, LABEL_SOURCE, SAMPLING_PROBABILITY)
RESERVED = frozenset({*BOOKKEEPING, IMAGE, "split"})

EXPERT_PREFIX = f"{EXPERT}:"
_FEATURE = "feature:"

_SEPARATORS = ",;|\t\r\n"
_SIGN = "[-+=@－＋＝＠]"
# Apostrophes count, so that text which already starts with one is told from text that was given one.
_AT_START = re.compile(rf"'*(\s*{_SIGN}|[\t\r\n])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def role(column: str) -> str | None:
    """Returns which reserved column this is, however it has been retyped, or None for a feature."""
    name = re.sub(r"[- ]", "_", fold(column))
    return name if name in RESERVED else None


def to_column(feature: str) -> str:
    """Returns a feature's column: its name, with a prefix if that would be taken for something else."""
    taken = role(feature) or fold(feature).startswith((_FEATURE, EXPERT_PREFIX)) or to_cell(feature) != feature
    return _FEATURE + feature if taken else feature


def from_column(column: str) -> str:
    return column[len(_FEATURE) :] if column.lower().startswith(_FEATURE) else column


def to_cell(text: str, separator: str = ",") -> str:
    """Puts an apostrophe before each formula. `separator` is the file's own."""
    text = _after_separator(separator).sub(r"\1'", text)
    return f"'{text}" if _starts_formula(text) else text


def from_cell(cell: str, separator: str = ",") -> str:
    if "'" not in cell:
        return cell
    text = cell[1:] if cell[0] == "'" and _starts_formula(cell[1:]) else cell
    return _after_separator(separator, "'").sub(r"\1", text)


def may_need_marks(texts: Iterable[str], separator: str) -> bool:
    """Returns whether `to_cell` changes any of the texts. It is quicker than asking of each."""
    distinct = set(texts)
    if any(map(_after_separator(separator).search, distinct)):
        return True
    return not all(map(_NEGATIVE_NUMBER.fullmatch, filter(_AT_START.match, distinct)))


def _starts_formula(text: str) -> bool:
    return bool(_AT_START.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)


@cache
def _after_separator(own: str, mark: str = "") -> re.Pattern[str]:
    """Returns the pattern of a formula after a separator.

    Quotes do protect the file's own separator. Commas are common in text, so they are spared where that holds.
    """
    others = _SEPARATORS.replace(",", "") if own == "," else _SEPARATORS
    return re.compile(rf"""([{others}]){mark}(?='*(?:"|[^\S\t\r\n])*{_SIGN})""")
