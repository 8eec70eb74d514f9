"""JSON objects whose keys are the columns: one on each line, or all in an array."""

import json
from collections.abc import Iterator
from pathlib import Path

from training.data.dataset import DataError
from training.data.tables.table import RecordTable, open_text
from training.options.data import DataOptions

# An array is held in memory, where it takes several times its length.
_LONGEST_ARRAY = 100_000_000


class JsonTable(RecordTable):
    def __init__(self, path: Path, options: DataOptions) -> None:
        self.path, self._array = path, _array(path)
        self._unit = "line" if self._array is None else "record"
        # Spark, for one, leaves out a key whose value is null, so no single line need have them all.
        columns = dict.fromkeys(key for _, row in self._objects() for key in row)
        if not columns:
            raise DataError(f"{path} is empty")
        super().__init__(path, list(columns))

    def _records(self) -> Iterator[tuple[int, list[object]]]:
        return ((line, [row.get(column) for column in self.columns]) for line, row in self._objects() if row)

    def _objects(self) -> Iterator[tuple[int, dict[str, object]]]:
        for number, row in enumerate(_lines(self.path) if self._array is None else self._array, 1):
            if not isinstance(row, dict):
                raise DataError(
                    f"{self._unit} {number} of {self.path} is not one JSON object; write an object for each row, either"
                    " on a line of its own or in one array"
                )
            yield number, row


def _lines(path: Path) -> Iterator[object]:
    with open_text(path) as file:
        for text in file:
            try:
                # Unlike orjson, it takes the NaN and Infinity that Python writes.
                yield json.loads(text) if text.strip() else {}
            except (ValueError, RecursionError):
                yield None


def _array(path: Path) -> list[object] | None:
    with open_text(path) as file:
        if not (text := file.read(1024)).lstrip().startswith("["):
            return None
        text += file.read(_LONGEST_ARRAY)
    if len(text) > _LONGEST_ARRAY:
        raise DataError(f"{path} is a JSON array of over {_LONGEST_ARRAY:,} characters; write it as JSON Lines")
    try:
        return list(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} can't be read as one JSON array of objects ({error})") from error
