"""A table's labels, and its answers in `expert` or `expert:NAME`. A cell may be a list, as labelling tools write."""

import ast
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress

from model_store.inputs import Feature
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.spelling import fold, missing_from
from training.data.answers import check_size, checked_name
from training.data.dataset import DataError
from training.data.tables.table import Table, as_text

_LONGEST_LIST = 10_000
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# As Python, NumPy and R print a list.
_IN_BRACKETS = re.compile(r"(?:[\[{(]|c\()(.*)[\]})]", re.DOTALL)
_STRINGS = re.compile(rf"(?:{_STRING}[\s,]*)*")
_JOINERS = re.compile(r"[;|,#\t\r\n]+")
# These are common inside one name, as in "hot dog" or "Pop/Rock", so it takes more than one such cell to tell.
_WEAK_JOINERS = (re.compile(r"[/+&]| and "), re.compile(" "))
# Ratings such as 1,5 and 1/2 lie between classes, and are no pairs of them.
_FRACTION = re.compile(r"\d+(,(0|5|25|75)0?|[/+]\d+)")


def label_cells(table: Table, column: str, classes: Iterable[str] = (), truth: Sequence[str] = ()) -> list[str]:
    """Returns each row's one label, or "". The `classes` are known to be single ones, whatever their names hold.

    Where a row has its `truth`, an answer of several labels can't become a class, so it is kept as one that is none.
    """
    stated, cells, names = set(map(fold, classes)), [], {}
    for index, (cell,) in enumerate(table.cells([column], range(len(table)))):
        if type(cell) is str and cell in names:
            cells.append(sys.intern(cell))
            continue
        items = _items(cell)
        cells.append(text := as_text(table, index, column, cell) if items is None else str(items))
        if text not in names:
            if items is None and fold(text) not in stated:
                items = _written_items(text.strip())
            given = [as_text(table, index, column, item) for item in items or ()]
            names[text] = [text] if items is None else [*{fold(each): each for each in given if each}.values()] or [""]
    single = {fold(each[0]) for each in names.values() if len(each) == 1}
    joined = _joined(single - stated, single | stated)
    refused = {text for text, each in names.items() if len(each) > 1 or fold(each[0]) in joined}
    if several := [row for row, text in enumerate(cells) if text in refused and not (truth and truth[row])]:
        raise DataError(
            f"{len(several):,} of {len(cells):,} rows have several labels in the column {column!r}, and a row may have"
            f" only one: {table.describe(several[0])} has {cells[several[0]][:60]!r}. Keep one label in each, or remove"
            " those rows. If that is one class's name, list the classes after --classes"
        )
    return [cell if cell in refused else names[cell][0] for cell in cells]


def _items(cell: object) -> list[object] | None:
    """Returns the items of a cell that is a list, or else None. Label Studio puts its list under `choices`."""
    items = cell["choices"] if isinstance(cell, dict) and cell.keys() == {"choices"} else cell
    return items if isinstance(items, list) else None


def _written_items(text: str) -> list[object] | None:
    """Returns the items of a list that is written as text, and None for a name such as [UNK] or (0, 10]."""
    if len(text) > _LONGEST_LIST or not (inside := _IN_BRACKETS.fullmatch(text)):
        return None
    with suppress(ValueError, RecursionError):
        items = _items(json.loads(text))
        # Two numbers may be a range. `_joined` finds them if each is a class.
        return None if items and len(items) == 2 and not isinstance(items[0], str) else items
    with suppress(ValueError, SyntaxError):
        if _STRINGS.fullmatch(strings := inside[1].strip().removeprefix("'choices': [").removesuffix("]")):
            return [ast.literal_eval(each) for each in re.findall(_STRING, strings)]
    return None


def _joined(names: Set[str], classes: Set[str]) -> set[str]:
    """Returns the names that are two or more of the classes, joined by some mark."""

    def bare(name: str) -> str:
        return inside[1] if (inside := _IN_BRACKETS.fullmatch(name)) else name

    known = {*classes, *map(bare, classes)}

    def by(joiner: re.Pattern[str]) -> set[str]:
        parts = {name: set(map(fold, joiner.split(bare(name)))) - {""} for name in names}
        found = {name for name, each in parts.items() if len(each) > 1 and each <= known}
        return set() if all(map(_FRACTION.fullmatch, found)) else found

    return by(_JOINERS).union(*(found for found in map(by, _WEAK_JOINERS) if len(found) > 1))


def names_expert(column: str) -> bool:
    before, colon, _ = column.partition(":")
    return bool(colon) and fold(before) == "expert"


def expert_columns(table: Table, features: Sequence[Feature] | None, ignored: Iterable[str]) -> list[str]:
    """Returns the columns named expert:NAME, less the `ignored`. None may be one of a model's `features`."""
    columns = missing_from(filter(names_expert, table.columns), ignored)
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
    """Returns each expert's answers, from the plain column and the `named` ones. An empty column is nobody's."""
    answers: dict[str, Sequence[str]] = {DEFAULT_EXPERT: plain} if plain and any(map(fold, plain)) else {}
    for column, cells in named.items():
        if any(map(fold, cells)):
            name = checked_name(column.partition(":")[2], f"{table.path}, column {column[:60]!r}")
            if fold(name) in map(fold, answers):
                raise DataError(f"{table.path} has two columns of answers by the expert {name!r}; keep one")
            answers[name] = cells
    return answers
