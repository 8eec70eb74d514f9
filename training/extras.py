"""Turns a missing optional dependency into advice."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps a command's imports, so that a missing package ends it with one line that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} isn't installed; in Deferral's folder, run `pip install '.[{extra}]'`")
