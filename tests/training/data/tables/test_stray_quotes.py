import csv
import io
import random

import pytest

from training.data import DataError, DataOptions
from training.data.tables.csv_table import CsvTable

LAYOUTS = [("label", "text"), ("text", "label"), ("id", "text"), ("id", "text", "label"), ("label", "id", "text")]
WORDS = ["my", "order", "is", "late", "thanks", "Bob", "the", "screen"]


def make_rows(chance, layout, count, marks=()):
    def cell(column, row):
        if column == "text":
            return "".join(word + chance.choice([" ", *marks]) for word in chance.choices(WORDS, k=5)) + "end"
        return str(row) if column == "id" else chance.choice(["billing", "login", "delivery"])

    return [[cell(column, row) for column in layout] for row in range(count)]


def unquoted(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "rows.csv").write_text(text, newline="")
        table = CsvTable(path, DataOptions(expected_columns=("text",)))
        return [list(row) for row in table.cells(table.columns, range(len(table)))], table

    return read


@pytest.mark.parametrize("separator", ",\t;|")
@pytest.mark.parametrize("layout", LAYOUTS, ids="-".join)
def test_no_row_is_lost_to_stray_quotes(read, layout, separator):
    chance, column = random.Random(0), layout.index("text")
    for _ in range(25):
        rows = make_rows(chance, layout, 40)
        opening = chance.randrange(39)
        closing = min(opening + chance.choice([1, 2, 5, 40]), 39)
        rows[opening][column] = chance.choice(['"', '"', '"Hello" ']) + rows[opening][column]
        rows[closing][column] += chance.choice([' 24"', ' 24"', ' 24" wide', ""])
        found, table = read(unquoted([layout, *rows], separator))
        assert found == rows
        assert table.describe(39).startswith("line 41 of")


@pytest.mark.parametrize("separator", ",\t;|")
@pytest.mark.parametrize("layout", [*LAYOUTS, ("text",)], ids="-".join)
def test_properly_quoted_texts_keep_their_lines(read, layout, separator):
    chance, separator = random.Random(0), separator if len(layout) > 1 else ","
    for _ in range(25):
        marks = chance.sample([", ", "; ", "\n", "\r\n", ",\n", "\n\n", ' "', "\n\t", "\n1,5 "], 3)
        rows = make_rows(chance, layout, chance.choice([5, 40]), [*marks, "\n"])
        csv.writer(text := io.StringIO(), delimiter=separator).writerows([layout, *rows])
        assert read(text.getvalue())[0] == rows


def test_stray_quotes_in_different_columns_and_beside_proper_ones(read):
    rows = [['"one', "x", "a"], ["two", "y", "b"], ["three", '9"', "a"], ["four", "x", "a"], ['"5, 6"', "z", "b"]]
    assert read(unquoted([["text", "size", "label"], *rows]))[0] == [*rows[:4], ["5, 6", "z", "b"]]


def test_a_stray_quote_leaves_the_lines_other_cells_without_theirs(read):
    assert read('label,text\n"a","one\n"b","two"\n')[0] == [["a", '"one'], ["b", "two"]]


@pytest.mark.parametrize("other", ['a,"two\nlines"', "a", "a,one, two"])
def test_they_are_refused_where_a_line_is_not_always_a_row(read, other):
    with pytest.raises(DataError, match=r"line 3 of .* opens a quote that takes in the rows below"):
        read(f'label,text\nb,fine\na,"one\nb,two\na,three\nb,24"\n{other}\n')


def test_where_either_reading_fits_the_quotes_hold_with_a_notice(read):
    found, table = read('text\n"one\ntwo"\nthree\n')
    assert found == [["one\ntwo"], ["three"]]
    assert "at line 2 of" in table.notices[0]


@pytest.mark.parametrize(
    ("text", "separator"), [("Order of May 3, 2021\nplease refund", ","), ("Name:\tBob\nAge:\t31\nplease help", "\t")]
)
def test_a_lone_text_whose_lines_are_as_wide_as_rows_makes_no_new_class(read, text, separator):
    rows = [[f"text {n}", str(n % 2)] for n in range(30)] + [[text, "1"]]
    csv.writer(file := io.StringIO(), delimiter=separator).writerows([["text", "label"], *rows])
    assert read(file.getvalue())[0] == rows
