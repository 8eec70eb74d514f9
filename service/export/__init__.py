"""The ledger as CSV files: every decision for accounts, and the reviewed cases for training."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from model_store.errors import DeferralError
from model_store.files import create_private, draft_folder
from model_store.table_format import to_cell


@contextmanager
def writing_csv(out: Path) -> Iterator[tuple[Callable[[Iterable[object]], object], Path]]:
    """Yields a function that adds a row, and a draft folder for any files that go beside the table.

    Unless the block fails, those then move beside `out`, and `out` itself last. So it appears whole or not at all.
    It is for its owner alone, and is safe to open in a spreadsheet.
    """
    try:
        with draft_folder(out.parent) as folder:
            create_private(folder / out.name)
            # Without the byte order mark, Excel reads UTF-8 as the local code page.
            with (folder / out.name).open("w", encoding="utf-8-sig", newline="") as file:
                writer = csv.writer(file)
                yield lambda row: writer.writerow([to_cell(c) if isinstance(c, str) else c for c in row]), folder
                file.flush()
                os.fsync(file.fileno())
            for path in sorted(folder.iterdir(), key=lambda path: path.name == out.name):
                path.replace(out.with_name(path.name))
    except OSError as error:
        raise DeferralError(f"can't write {out} ({error.strerror})") from error
