"""How people spell names and numbers: when two spellings mean the same, and how a message lists names."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Literal

# Spreadsheets and pandas write the integer 1 as 1.0 once its column has a gap.
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
# A longer text is no name, and is compared as it is written.
LONGEST_NAME = 1000
# Normalising sorts a run of combining marks in quadratic time. No language needs over 30 in a row (UAX #15).
_RUN_OF_MARKS = re.compile(r"[^\w\x00-\x7f]{31}")

DecimalMark = Literal["point", "comma"]
DECIMAL_MARKS: tuple[DecimalMark, ...] = ("point", "comma")

# What stands for a gap among numbers. Among words, each is a word like any other.
USUAL_GAPS = frozenset({"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", "–", "—", "."})
MISSING = USUAL_GAPS | {"\\n", "(null)", "nil", "missing", "unknown", "unk", "undefined", "not available", "..", "..."}
# A division by zero leaves these, and no mean can be taken with them.
_NO_NUMBER = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞", "nan")}
GAPS = MISSING | _NO_NUMBER | {"#div/0!", "#num!", "#value!", "#ref!", "#null!"}
_PLAIN = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"})


def tidy(text: str) -> str:
    """Returns the spelling to show: no outer spaces, and a whole number without decimals."""
    text = text.strip()
    if len(text) > LONGEST_NAME:
        return text
    if not (text.isascii() or _RUN_OF_MARKS.search(text)):
        text = unicodedata.normalize("NFC", text)
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def same(one: str | None, other: str | None) -> bool:
    """Returns whether two names are one, since versions of a model may spell a class differently."""
    return one == other or (one is not None and other is not None and fold(one) == fold(other))


def fold(text: str) -> str:
    """Returns the key by which a name is compared: tidied and case-folded."""
    text = tidy(text)
    return text if len(text) > LONGEST_NAME else text.casefold()


def missing_from(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Returns the `names` that aren't among the `others`, in any spelling."""
    known = set(map(fold, others))
    return [name for name in names if fold(name) not in known]


def quoted(names: Iterable[str], *, whole: bool = False, most: int = 5) -> str:
    """Returns the first few names, for a message. Experts' are given `whole`, as they often differ only at the end."""
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name if whole else name[:60]) for name in names[:most]) + more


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
    """Returns whether a number's point could mark either decimals or thousands, as in 2.500."""
    return "." in text and None not in (read_number(text, "point"), read_number(text, "comma"))
