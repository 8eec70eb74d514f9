"""A table's columns of answers: `expert`, and `expert:NAME` for each of several."""

from collections.abc import Iterable, Mapping, Sequence

from model_store.channels import DEFAULT_EXPERT
from model_store.inputs import Feature
from model_store.spelling import fold
from training.data.dataset import DataError
from training.data.tables.table import Table
from training.data.teams import check_size, checked_name


def names_expert(column: str) -> bool:
    before, colon, _ = column.partition(":")
    return bool(colon) and fold(before) == "expert"


def expert_columns(table: Table, features: Sequence[Feature] | None, ignored: Iterable[str]) -> list[str]:
    """Returns the columns named expert:NAME, less the `ignored`. None may be one of a model's `features`."""
    others = set(map(fold, ignored))
    columns = [column for column in table.columns if names_expert(column) and fold(column) not in others]
    taken = {fold(each.name) for each in features or ()}
    if clashing := [column for column in columns if fold(column) in taken]:
        raise DataError(
            f"the model takes the feature {clashing[0]!r}, but a column of that name holds an expert's answers;"
            f" rename it in {table.path}, and fit the model again"
        )
    check_size(len(columns), table.path)
    if twice := [column for column in columns if columns.count(column) > 1]:
        raise DataError(f"{table.path} has {columns.count(twice[0])} columns called {twice[0]!r}; rename all but one")
    return columns


def by_expert(
    table: Table, plain: Sequence[str] | None, named: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    """The answers under each expert's name, from the plain column and the `named` ones. An empty column is nobody's."""
    answers: dict[str, Sequence[str]] = {DEFAULT_EXPERT: plain} if plain and any(map(fold, plain)) else {}
    for column, cells in named.items():
        if any(map(fold, cells)):
            name = checked_name(column.partition(":")[2], f"{table.path}, column {column[:60]!r}")
            if fold(name) in map(fold, answers):
                raise DataError(f"{table.path} has two columns of answers by the expert {name!r}; keep one")
            answers[name] = cells
    return answers
