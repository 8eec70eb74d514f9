"""The ledger as CSV files: every decision for accounts, and the reviewed cases for training."""

import csv
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from model_store.errors import DeferralError
from model_store.files import create_private, draft_folder
from model_store.table_format import may_need_marks, to_cell

_ROWS_AT_A_TIME = 256


class _Rows:
    """Writes a file's rows many at a time, since it is quicker to find that none of them holds a formula."""

    def __init__(self, file: TextIO) -> None:
        self._writer, self._held = csv.writer(file), list[Sequence[object]]()

    def add(self, row: Sequence[object]) -> None:
        self._held.append(row)
        if len(self._held) == _ROWS_AT_A_TIME:
            self.flush()

    def flush(self) -> None:
        rows, self._held = self._held, []
        if may_need_marks([cell for row in rows for cell in row if isinstance(cell, str)], ","):
            rows = [[to_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        self._writer.writerows(rows)


@contextmanager
def writing_csv(out: Path) -> Iterator[tuple[Callable[[Sequence[object]], None], Path]]:
    """Yields a function that adds a row, and a draft folder for any files that go beside the table.

    Unless the block fails, those then move beside `out`, and `out` itself last. So it appears whole or not at all.
    It is for its owner alone, and is safe to open in a spreadsheet.
    """
    try:
        with draft_folder(out.parent) as folder:
            create_private(folder / out.name)
            # Without the byte order mark, Excel reads UTF-8 as the local code page.
            with (folder / out.name).open("w", encoding="utf-8-sig", newline="") as file:
                rows = _Rows(file)
                yield rows.add, folder
                rows.flush()
                file.flush()
                os.fsync(file.fileno())
            for path in sorted(folder.iterdir(), key=lambda path: path.name == out.name):
                path.replace(out.with_name(path.name))
    except OSError as error:
        raise DeferralError(f"can't write {out} ({error.strerror})") from error
