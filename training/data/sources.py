"""From one value of --data to its rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from model_store.cases_table import BOOKKEEPING, LABEL_SOURCE, role
from model_store.inputs import Feature
from model_store.spelling import fold
from training.data.cases_table import holds_cases, read_cases
from training.data.cifar import read_cifar
from training.data.csv_table import CsvTable
from training.data.dataset import DataError, Source
from training.data.digits import read_digits
from training.data.feature_table import TableRows
from training.data.folders import read_folders
from training.data.image_table import TableImages
from training.data.options import DataOptions
from training.data.parquet_table import ParquetTable
from training.data.synthetic import read_synthetic
from training.data.table import Table, find_column, require_column, text_column

_BUILT_IN: dict[str, Callable[[DataOptions], Source]] = {
    "digits": read_digits,
    "synthetic": read_synthetic,
    "cifar10": read_cifar,
    "cifar100": read_cifar,
}
_TABLES: dict[str, Callable[[Path, DataOptions], Table]] = {
    ".csv": CsvTable,
    ".tsv": CsvTable,
    ".txt": CsvTable,
    ".parquet": ParquetTable,
    ".pq": ParquetTable,
}


class Reader:
    """Opens `name`, so that an export is known for one before any features are settled."""

    def __init__(self, name: str, options: DataOptions) -> None:
        self.name, self._options = name, options.model_copy(update={"data": name})
        self._path, self._table = Path(name).expanduser(), None
        if name not in _BUILT_IN:
            with self._reading():
                self._table = self._open_table()
        self.exported = self._table is not None and holds_cases(self._table, options)

    def read(self, features: Sequence[Feature] | None) -> Source:
        if self.name in _BUILT_IN:
            return _BUILT_IN[self.name](self._options)
        with self._reading():
            if self._table is None:
                return read_folders(self._path)
            read = read_cases if self.exported else _read_table
            return read(self._table, self._options, features)

    def _open_table(self) -> Table | None:
        choices = f"--data takes {', '.join(_BUILT_IN)}, a folder of class folders, or a .csv, .tsv or .parquet table"
        if not self.name or not self._path.exists():
            raise DataError(f"there is no file or folder {self.name!r}; {choices}")
        if self._path.is_dir():
            return None
        if self._path.suffix.lower() not in _TABLES:
            raise DataError(f"{self._path} is of no known format; {choices}")
        return _TABLES[self._path.suffix.lower()](self._path, self._options)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(f"{error.filename or self._path} can't be read ({error.strerror})") from error


def _read_table(table: Table, options: DataOptions, features: Sequence[Feature] | None) -> Source:
    ignored = {fold(require_column(table, name, "--ignore")) for name in options.ignore}

    def optional(name: str) -> list[str] | None:
        column = None if fold(name) in ignored else find_column(table, name)
        return None if column is None else text_column(table, column)

    labels = text_column(table, require_column(table, options.label_column, "--label-column"))
    if not labels:
        raise DataError(f"{table.path} has no rows")
    if options.expert_column != DataOptions().expert_column:
        require_column(table, options.expert_column, "--expert-column")
    if options.image_column != DataOptions().image_column:
        require_column(table, options.image_column, "--image-column")
    answers, splits = optional(options.expert_column), optional("split")
    image_column = find_column(table, options.image_column)
    if image_column and fold(image_column) not in ignored and not features:
        return Source(TableImages(table, image_column), labels, answers, splits)
    taken = {"split", fold(options.label_column), fold(options.expert_column), *ignored}
    if LABEL_SOURCE in map(role, ignored):
        taken.update(fold(column) for column in table.columns if role(column) in BOOKKEEPING)
    rows = TableRows(table, options, features, taken)
    return Source(rows, labels, answers, splits, tuple(rows.notices))
