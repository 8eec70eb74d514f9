"""A CSV file for its owner alone, which is safe to open in a spreadsheet and appears whole or not at all."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from model_store.errors import DeferralError
from model_store.formulas import to_cell
from model_store.private import create_private, draft_folder


@contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """An empty folder. Unless the block fails, what it holds then moves beside `out`, and `out` itself last."""
    try:
        with draft_folder(out.parent) as folder:
            yield folder
            for path in sorted(folder.iterdir(), key=lambda path: path.name == out.name):
                path.replace(out.with_name(path.name))
    except OSError as error:
        raise DeferralError(f"can't write {out} ({error.strerror})") from error


@contextmanager
def sheet(path: Path) -> Iterator[Callable[[Iterable[object]], object]]:
    """Gives a function that adds a row."""
    create_private(path)
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        yield lambda row: writer.writerow([to_cell(cell) if isinstance(cell, str) else cell for cell in row])
        file.flush()
        os.fsync(file.fileno())
