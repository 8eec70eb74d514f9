"""Marks the text in a CSV cell that a spreadsheet would run as a formula, and takes the marks off again.

A spreadsheet that splits on another separator than the file's, as on semicolons in much of Europe, sees our quotes in
the middle of a cell, where they protect nothing. So each place where it might start a cell or a row is marked too.
"""

import re
from collections.abc import Iterable
from functools import cache

_SEPARATORS = ",;|\t\r\n"
_SIGN = "[-+=@－＋＝＠]"
# Apostrophes count, so that text which already starts with one is told from text that was given one.
_AT_START = re.compile(rf"'*(\s*{_SIGN}|[\t\r\n])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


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
    """Whether `to_cell` changes any of these. It is quicker than asking of each."""
    distinct = set(texts)
    if any(map(_after_separator(separator).search, distinct)):
        return True
    return not all(map(_NEGATIVE_NUMBER.fullmatch, filter(_AT_START.match, distinct)))


def _starts_formula(text: str) -> bool:
    return bool(_AT_START.match(text)) and not _NEGATIVE_NUMBER.fullmatch(text)


@cache
def _after_separator(own: str, mark: str = "") -> re.Pattern[str]:
    """Quotes do protect the file's own separator. Commas are common in text, so they are spared where that holds."""
    others = _SEPARATORS.replace(",", "") if own == "," else _SEPARATORS
    return re.compile(rf"""([{others}]){mark}(?='*(?:"|[^\S\t\r\n])*{_SIGN})""")
