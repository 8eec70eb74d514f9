"""How long a server has asked to be left alone."""

import contextlib
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime


def retry_after(headers: Mapping[str, str], longest: float) -> float | None:
    """In seconds, whether a header has those, milliseconds or a date. None if none does."""
    if (milliseconds := headers.get("retry-after-ms", "")).replace(".", "", 1).isdecimal():
        return min(float(milliseconds) / 1000, longest)
    value = headers.get("retry-after", "")
    with contextlib.suppress(ValueError, OverflowError):
        is_number = value.replace(".", "", 1).isdecimal()
        seconds = float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
        return min(max(seconds, 0), longest)
    return None
