"""Numbers as people write them: with a decimal point or comma, and perhaps with thousands marked."""

import re
from typing import Literal, NamedTuple

DecimalMark = Literal["point", "comma"]

# What stands for a gap among numbers. Among words, each is a word like any other.
_GAPS = frozenset({"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", "–", "—", "."})
_PLAIN = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"})
_WITH_UNIT = re.compile(r"[-+(]?[$€£¥] ?-?[0-9][0-9., ]*\)?|[-+]?[0-9][0-9., ]*[%$€£¥]|\([0-9][0-9.,]*\)")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_TO_PYTHON = {"point": str.maketrans("", "", ", '"), "comma": str.maketrans(",", ".", ". '")}


class Readings(NamedTuple):
    """A cell's value under each decimal mark, or None where it is no number."""

    point: float | None
    comma: float | None


def read_number(text: str, mark: DecimalMark) -> float | None:
    text = text if text.isascii() else text.translate(_PLAIN)
    return float(text.translate(_TO_PYTHON[mark])) if _PATTERNS[mark].fullmatch(text) else None


def readings(text: str) -> Readings:
    return Readings(read_number(text, "point"), read_number(text, "comma"))


def is_gap(text: str) -> bool:
    return text.casefold() in _GAPS


def has_unit(text: str) -> bool:
    return bool(_WITH_UNIT.fullmatch(text.translate(_PLAIN)))
