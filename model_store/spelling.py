"""When two spellings mean the same class, category or column."""

import re
import unicodedata

# Spreadsheets and pandas write the integer 1 as 1.0 once its column has a gap.
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def tidy(text: str) -> str:
    """The spelling to show: no outer spaces, and a whole number without decimals."""
    text = unicodedata.normalize("NFC", text.strip())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def fold(text: str) -> str:
    """The key to compare by."""
    return tidy(text).casefold()
