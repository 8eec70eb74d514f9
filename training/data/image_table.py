"""A table's image column: paths relative to the table, encoded bytes, or {bytes, path} structs."""

from collections.abc import Iterator

from model_store.errors import InputError
from training.data.dataset import Indices, naming_row
from training.data.images import Images, read_image_file
from training.data.table import Table


class TableImages(Images):
    def __init__(self, table: Table, column: str) -> None:
        self._table = table
        self._column = column

    def __len__(self) -> int:
        return len(self._table)

    def raw(self, indices: Indices) -> Iterator[bytes]:
        for index, (cell,) in zip(indices, self._table.cells([self._column], indices), strict=True):
            with naming_row(self, index):
                image = self._image(cell)
            yield image

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def _image(self, cell: object) -> bytes:
        if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return cell
        if cell is None or (isinstance(cell, str) and not cell.strip()):
            raise InputError("there is no image")
        if not isinstance(cell, str):
            raise InputError(f"{self._column!r} must be a path, an encoded image, or a struct of bytes and path")
        # A table made on Windows separates folders with backslashes.
        return read_image_file(self._table.path.parent / cell.strip().replace("\\", "/"))
