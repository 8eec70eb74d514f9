"""A sheet of an Excel workbook."""

import json
import warnings
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl

from model_store.files import draft_folder
from model_store.spelling import quoted
from training.data.dataset import DataError
from training.data.tables.table import LINES_SEARCHED, RecordTable, header_score
from training.options.data import DataOptions


class ExcelTable(RecordTable):
    """A sheet, copied once to a temporary file, since a workbook is slow to parse and a fit makes many passes."""

    _unit = "row"

    def __init__(self, path: Path, options: DataOptions) -> None:
        held = ExitStack()
        weakref.finalize(self, held.close)
        self._copy = held.enter_context(draft_folder()) / "rows.jsonl"
        try:
            # Its warnings are of styles and other features that it drops.
            with (
                warnings.catch_warnings(action="ignore", category=UserWarning),
                closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
            ):
                sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
                headers = {sheet: _find_header(sheet, options) for sheet in sheets}
                sheet = max(sheets, key=lambda each: header_score(headers[each][1], options)[0])
                line, columns = headers[sheet]
                self._copy_rows(sheet, line, len(columns))
        except (BadZipFile, KeyError, SyntaxError, ValueError, zlib.error) as error:
            raise DataError(f"{path} can't be read as an Excel workbook ({error})") from error
        if not any(columns):
            raise DataError(f"{path} is empty")
        others = [each.title for each in sheets if each is not sheet and any(headers[each][1])]
        notice = f"Only the sheet {sheet.title!r} of {path} is read, and not {quoted(others)}."
        super().__init__(path, columns, [notice] if others else [])

    def _copy_rows(self, sheet: Any, header_line: int, width: int) -> None:
        with self._copy.open("w", encoding="utf-8") as file:
            for line, row in islice(_rows(sheet), header_line, None):
                cells = (row + [None] * width)[:width]
                if any(map(str.strip, _texts(cells))):
                    print(json.dumps([line, cells], default=str), file=file)

    def _records(self) -> Iterator[tuple[int, list[object]]]:
        with self._copy.open(encoding="utf-8") as file:
            yield from map(json.loads, file)


def _find_header(sheet: Any, options: DataOptions) -> tuple[int, list[str]]:
    candidates = [(line, _texts(row)) for line, row in islice(_rows(sheet), LINES_SEARCHED)]
    return max(candidates, key=lambda each: header_score(each[1], options), default=(0, []))


def _rows(sheet: Any) -> Iterator[tuple[int, list[object]]]:
    # Some programs state a sheet's size wrongly, and rows beyond it would be dropped.
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        # Excel keeps a date as its midnight.
        yield line, [cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell for cell in row]


def _texts(cells: list[object]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]
