"""The service's times: whole milliseconds since the Unix epoch, and RFC 3339 text in UTC on the wire."""

import time
from datetime import UTC, datetime
from functools import lru_cache

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def now() -> int:
    return time.time_ns() // 1_000_000


def to_datetime(moment: int) -> datetime:
    return datetime.fromtimestamp(moment / SECOND, UTC)


def from_datetime(moment: datetime) -> int:
    return round(moment.timestamp() * SECOND)


@lru_cache(64)  # A batch's decisions share their time.
def to_text(moment: int | None) -> str | None:
    if moment is None:
        return None
    return to_datetime(moment).isoformat(timespec="milliseconds").replace("+00:00", "Z")
