import bz2
import csv
import datetime
import gzip
import json
import lzma
import zipfile

import openpyxl
import pyarrow
import pytest
from pyarrow import parquet

from training.data import NOT_ASKED, DataError, DataOptions, load_dataset

HEADER = ["size", "shop", "label", "expert"]
ROWS = [[n / 8 if n % 5 else None, f"shop {n % 3}", "ab"[n % 2], "b" if n % 4 else None] for n in range(120)]
TEXT = "".join(",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in [HEADER, *ROWS]).encode()


def arrow(rows):
    return pyarrow.Table.from_pylist([dict(zip(HEADER, row, strict=True)) for row in rows])


def r_table(separator):
    def write(path):
        with path.open("w", newline="") as file:
            writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerows([HEADER, *([str(n + 1), *row] for n, row in enumerate(ROWS))])

    return write


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("rows.csv", TEXT)
        archive.writestr("__MACOSX/._rows.csv", b"\0")


def json_lines():
    rows = ({key: cell for key, cell in zip(HEADER, row, strict=True) if cell is not None} for row in ROWS)
    return "\n\n".join(map(json.dumps, rows)).encode()


def workbook(path, rows=(["Shops"], [], HEADER, *ROWS[:9], [], *ROWS[9:])):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Rows")
    for row in rows:
        sheet.append(row)
    book.save(path)


def parts(path):
    (path / "_temporary").mkdir(parents=True)
    for name in ("_SUCCESS", ".part.0.parquet", "_temporary/part.0.parquet"):
        (path / name).touch()
    for n in range(12):
        parquet.write_table(arrow(ROWS[10 * n : 10 * n + 10]), path / f"part.{n}.parquet")


WRITERS = {
    "rows.csv": lambda path: path.write_bytes(TEXT),
    "rows.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT)),
    "ROWS.CSV.BZ2": lambda path: path.write_bytes(bz2.compress(TEXT)),
    "rows.csv.xz": lambda path: path.write_bytes(lzma.compress(TEXT)),
    "rows.csv.zst": lambda path: path.write_bytes(pyarrow.compress(TEXT, "zstd", asbytes=True)),
    "rows.csv.zip": zipped,
    "r.txt": r_table(" "),
    "r.tsv": r_table("\t"),
    "r.csv": r_table(","),
    "rows.jsonl": lambda path: path.write_bytes(json_lines()),
    "rows.json.gz": lambda path: path.write_bytes(gzip.compress(json_lines())),
    "rows.json": lambda path: path.write_text(json.dumps(arrow(ROWS).to_pylist(), indent=1)),
    "rows.xlsx": workbook,
    "parts.parquet": parts,
}


def load(path, **options):
    return load_dataset(DataOptions(data=str(path), **options))


def rows(dataset):
    return list(dataset.inputs.raw(range(len(dataset.labels))))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    dataset = load(tmp_path / name)
    assert rows(dataset) == [{"size": row[0], "shop": row[1]} for row in ROWS]
    assert list(dataset.inputs.raw([11, 11, 119])) == [rows(dataset)[n] for n in (11, 11, 119)]
    assert (dataset.classes, dataset.labels.tolist()) == (("a", "b"), [0, 1] * 60)
    assert dataset.expert_answers.tolist() == [NOT_ASKED, 1, 1, 1] * 30


@pytest.mark.parametrize("name", [name for name in WRITERS if name.count(".") == 2 or name.endswith("xlsx")])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DataError, match=f"{name} can't be (unpacked|read as an Excel)"):
        load(path)


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_header_cell_may_hold_a_line_break(tmp_path, position, line_end):
    lines = [["label", "expert"], ["a", "a"], ["b", "a"]]
    for line, cell in zip(lines, ['"depth\n(mm)"', "1", "2"], strict=True):
        line.insert(position, cell)
    (tmp_path / "rows.csv").write_text("\n".join(map(",".join, lines)), newline=line_end)
    dataset = load(tmp_path / "rows.csv")
    assert (dataset.classes, rows(dataset)) == (("a", "b"), [{"depth\n(mm)": 1}, {"depth\n(mm)": 2}])
    assert dataset.inputs.describe(0).startswith("line 3 of")


def test_a_cell_may_be_long(tmp_path):
    (tmp_path / "rows.csv").write_text(f"x,notes,label\n1,{'n' * 140_000},a\n2,,b\n")
    assert rows(load(tmp_path / "rows.csv", ignore=("notes",))) == [{"x": 1}, {"x": 2}]


def test_a_workbook_names_its_rows_and_the_sheets_left_unread(tmp_path):
    day = datetime.date(2020, 1, 2)
    workbook(tmp_path / "rows.xlsx", [[], ["day", 2020, "label"], [day, 1.234, 0], [], [day, "#DIV/0!", 1]])
    dataset = load(tmp_path / "rows.xlsx")
    assert rows(dataset) == [{"day": "2020-01-02", "2020": 1.234}, {"day": "2020-01-02", "2020": None}]
    assert dataset.inputs.describe(1).startswith("row 5 of")
    assert any("the sheet 'Rows'" in notice and "not 'Sheet'" in notice for notice in dataset.notices)


@pytest.mark.parametrize("line", ["[1]", '{"x": 1', "x,label"])
def test_a_line_that_is_no_json_object_is_named(tmp_path, line):
    (tmp_path / "rows.jsonl").write_text('{"x": NaN, "label": "a"}\n' + line)
    with pytest.raises(DataError, match=r"line 2 of .* is not one JSON object"):
        load(tmp_path / "rows.jsonl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"x": 1}, 2]', "record 2 of .* is not one JSON object"),
        ('[{"x": 1},', "can't be read as one JSON array"),
        ("[]", "is empty"),
        (f"[{' ' * 2000}]", "over 1,500 characters"),
    ],
    ids=range(4),
)
def test_a_json_array_that_cant_be_used_says_why(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr("training.data.tables.json_table._LONGEST_ARRAY", 1500)
    (tmp_path / "rows.json").write_text(text)
    with pytest.raises(DataError, match=message):
        load(tmp_path / "rows.json")


def test_a_path_is_no_pattern(tmp_path):
    for name, kept in [("a[1]*.parquet", ROWS[:40]), ("a1.parquet", ROWS)]:
        parquet.write_table(arrow(kept), tmp_path / name)
    assert len(load(tmp_path / "a[1]*.parquet").labels) == 40


def test_a_typed_infinity_is_a_gap(tmp_path):
    parquet.write_table(pyarrow.table({"x": [1.5, float("-inf")], "label": [0, 1]}), tmp_path / "rows.parquet")
    assert rows(load(tmp_path / "rows.parquet")) == [{"x": 1.5}, {"x": None}]


def test_partitions_are_columns(tmp_path):
    parquet.write_to_dataset(arrow(ROWS), tmp_path / "rows", partition_cols=["label", "shop", "expert"])
    dataset = load(tmp_path / "rows")
    names = {NOT_ASKED: None, 0: "a", 1: "b"}
    found = zip(rows(dataset), dataset.labels, dataset.expert_answers, strict=True)
    assert sorted(str([*row.values(), names[label], names[answer]]) for row, label, answer in found) == sorted(
        map(str, ROWS)
    )


def test_parts_that_are_named_for_splits_keep_them(tmp_path):
    (folder := tmp_path / "set" / "data").mkdir(parents=True)
    rows = [[number / 8, *rest] for number, (_, *rest) in enumerate(ROWS)]  # With no copies, which would be left out.
    parquet.write_table(arrow(rows[:7]), folder / "test-00000-of-00001.parquet")
    parquet.write_table(arrow(rows[7:]), folder / "train-00000-of-00001.parquet")
    before = load(folder.parent)
    assert before.rows("test").tolist() == list(range(7))
    assert before.inputs.describe(7).endswith("train-00000-of-00001.parquet")
    fingerprint = before.inputs.fingerprint
    parquet.write_table(arrow(rows[:6:-1]), folder / "train-00000-of-00001.parquet")
    assert load(folder.parent).inputs.fingerprint != fingerprint


def test_parts_with_other_columns_are_refused(tmp_path):
    parquet.write_table(arrow(ROWS), tmp_path / "a.parquet")
    parquet.write_table(arrow(ROWS).drop_columns("shop"), tmp_path / "b.parquet")
    with pytest.raises(DataError, match="only one of them has 'shop'"):
        load(tmp_path)


def test_a_table_beside_class_folders_is_not_the_data(tmp_path, png):
    for n in range(4):
        (folder := tmp_path / "pets" / str(n % 2)).mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.png").write_bytes(png(n))
    parquet.write_table(arrow(ROWS), tmp_path / "pets" / "notes.parquet")
    assert load(tmp_path / "pets").inputs.kind == "image"
