import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from training.data import DataOptions, load_dataset
from training.data.sources import open_table
from training.data.tables.totals import total_rows


@pytest.fixture
def write(tmp_path):
    def write(rows, header="name;x;y"):
        (path := tmp_path / "rows.csv").write_text("\n".join([header, *(";".join(map(str, row)) for row in rows)]))
        return DataOptions(data=str(path))

    return write


@pytest.fixture
def totals(write, tmp_path):
    return lambda *arguments: total_rows(open_table(tmp_path / "rows.csv", write(*arguments)))


@pytest.mark.parametrize("count", [5, 60, 700])
@pytest.mark.parametrize("title", ["Total", " GRAND TOTAL:", "Итого", ""])
@pytest.mark.parametrize("mark", ".,")
def test_a_closing_row_of_sums_is_found_whatever_its_title(totals, count, title, mark):
    numbers = np.random.default_rng(0).normal([0, 500], [1, 100], (count, 2))
    rows = [["Ann", *(f"{each:.3f}".replace(".", mark) for each in row)] for row in [*numbers, numbers.sum(axis=0)]]
    rows[-1][0] = title
    assert totals(rows) == [count]


def test_so_are_averages_uncalculated_totals_and_totals_above_a_footer(totals):
    rows = [["Ann", n, 2 * n] for n in range(21)]
    assert totals([*rows, ["Total", 210, ""], ["Average", 10, 20], ["Printed on Monday"]]) == [21, 22]
    assert totals([*rows, ["Total", "", ""]]) == [21]


def test_an_ordinary_last_row_is_never_taken_for_one(totals):
    random = np.random.default_rng(0)
    draws = [
        lambda size: random.integers(0, 2, size),
        lambda size: random.integers(-3, 4, size),
        lambda size: random.pareto(0.8, size).round(2),
        lambda size: np.arange(size[0])[:, None] + np.zeros(size, int),
    ]
    for draw in draws * 20:
        assert totals([["Ann", *row] for row in draw((random.integers(3, 40), 2))]) == []
    assert totals([[n, "Shell", 40 + n] for n in range(30)] + [[30, "Total", 41]], "id;brand;litres") == []
    for rare in ([0, 1, 0, 0, 0, 1], [0, 1, 1, 0, 0, 2]):
        rows = [["Good", 50 + 7 * n, each] for n, each in enumerate(rare)]
        assert totals([*rows[:-1], ["Average", *rows[-1][1:]]]) == []
    assert totals([["Shell", 40 + n, int(n == 3)] for n in range(30)] + [["Total", 41, 1]]) == []
    assert totals([["one"], ["two"], ["three"], ["total"]], "text") == []


@pytest.mark.parametrize("label", ["", "Total", "10"])
def test_a_fit_leaves_it_out(write, label):
    dataset = load_dataset(write([*([n % 2, n + 0.5] for n in range(20)), [label, 200]], "label;x"))
    assert (dataset.classes, len(dataset.labels)) == (("0", "1"), 20)
    assert any("sums up the rows above: line 22 of" in notice for notice in dataset.notices)


def test_parquet_columns_that_python_cant_hold_are_passed_over(tmp_path):
    never = pyarrow.array([2**31 - 1] * 21, pyarrow.date32())
    columns = [[*"ab" * 10, "Total"], [*range(20), 190], never, range(21), range(21)]
    parquet.write_table(pyarrow.table(columns, ["label", "x", "day", "twice", "twice"]), path := tmp_path / "rows.pq")
    assert total_rows(open_table(path, DataOptions(data=str(path)))) == [20]
    parquet.write_table(pyarrow.table({"day": never}), path)
    assert total_rows(open_table(path, DataOptions(data=str(path)))) == []
