"""A CSV file that is safe to open in a spreadsheet, and appears whole or not at all."""

import csv
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from model_store.cases_table import to_cell
from model_store.errors import DeferralError


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """An empty folder. Unless the block fails, what it holds then moves beside `out`, and `out` itself last."""
    try:
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=out.parent) as folder:
            yield Path(folder)
            for path in sorted(Path(folder).iterdir(), key=lambda path: path.name == out.name):
                path.replace(out.with_name(path.name))
    except OSError as error:
        raise DeferralError(f"can't write {out} ({error.strerror})") from error


@contextmanager
def sheet(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    """Gives a function that adds a row."""
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow([to_cell(cell) if isinstance(cell, str) else cell for cell in row])
        file.flush()
        os.fsync(file.fileno())
