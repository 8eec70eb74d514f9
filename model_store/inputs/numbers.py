"""Numbers as people write them: with a decimal point or comma, and perhaps with thousands marked."""

import re
from typing import Literal

DecimalMark = Literal["point", "comma"]
DECIMAL_MARKS: tuple[DecimalMark, ...] = ("point", "comma")

# What stands for a gap among numbers. Among words, each is a word like any other.
USUAL_GAPS = frozenset({"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", "–", "—", "."})
MISSING = USUAL_GAPS | {"\\n", "(null)", "nil", "missing", "unknown", "unk", "undefined", "not available", "..", "..."}
# A division by zero leaves these, and no mean can be taken with them.
_NO_NUMBER = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞", "nan")}
GAPS = MISSING | _NO_NUMBER | {"#div/0!", "#num!", "#value!", "#ref!", "#null!"}
_PLAIN = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"})


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


_PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
_TO_PYTHON = {"point": str.maketrans("", "", ", '"), "comma": str.maketrans(",", ".", ". '")}


def plain_signs(text: str) -> str:
    return text if text.isascii() else text.translate(_PLAIN)


def read_number(text: str, mark: DecimalMark) -> float | None:
    text = plain_signs(text)
    return float(text.translate(_TO_PYTHON[mark])) if _PATTERNS[mark].fullmatch(text) else None


def point_may_be_thousands(text: str) -> bool:
    """As in 2.500."""
    return "." in text and None not in (read_number(text, "point"), read_number(text, "comma"))
