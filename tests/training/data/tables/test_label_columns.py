import csv
import json

import pyarrow
import pytest
from pyarrow import parquet

from training.data import NOT_ASKED, OUTSIDE, DataError, DataOptions, load_dataset


@pytest.fixture
def load(tmp_path):
    def load(labels, answers=None, suffix="csv", expert="expert", **options):
        columns = {"x": range(len(labels)), "label": labels, expert: answers or [None] * len(labels)}
        table = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        path = tmp_path / f"rows.{suffix}"
        if suffix == "parquet":
            parquet.write_table(pyarrow.Table.from_pylist(table), path)
        elif suffix == "json":
            path.write_text(json.dumps(table))
        else:
            with path.open("w", newline="") as file:
                csv.writer(file).writerows([columns, *(row.values() for row in table)])
        return load_dataset(DataOptions(data=str(path), **options))

    return load


JOINED = [
    "{};{}",
    "{}|{}",
    "{}, {}",
    "{}\n{}",
    "{}#{}",
    "{} {}",
    "{}/{}",
    "{} + {}",
    "{} and {}",
    "[{}, {}]",
    "{{{},{}}}",
]
LISTS = ['["{}"]', "['{}']", "('{}',)", 'c("{}")', '{{"choices": ["{}"]}}', "{{'choices': ['{}']}}"]
LONGER = [form.replace("{}", '{}", "{}' if '"' in form else "{}', '{}") for form in LISTS]


@pytest.mark.parametrize("form", [*JOINED, *LONGER, "['{}' '{}']"])
def test_cells_with_several_labels_are_counted_and_refused(load, form):
    cells = ["cat", "dog", "ox", form.format("cat", "Dog"), form.format("ox", "cat"), form.format("ox", "cat")]
    with pytest.raises(DataError, match=r"3 of 6 rows have several labels in the column 'label'.* line 5 of"):
        load(cells)
    for expert in ("expert", "expert:ann"):
        with pytest.raises(DataError, match=f"3 of 6 rows have several labels in the column '{expert}'"):
            load(["cat", "dog", "ox", "", "", ""], ["", "", "", *cells[3:]], expert=expert)
        checked = load(["cat", "dog", "ox"] * 2, ["cat", "", "", *cells[3:]], expert=expert)
        assert checked.answers[:, 0].tolist() == [0, NOT_ASKED, NOT_ASKED, *[OUTSIDE] * 3]


@pytest.mark.parametrize("cells", [["1", "2", "1,2"], ["[1]", "[2]", "[1, 2]"], ["0", "1", "[0, 1, 1]"]], ids=str)
def test_so_are_several_numbers(load, cells):
    with pytest.raises(DataError, match="1 of 3 rows have several"):
        load(cells)


@pytest.mark.parametrize(
    "names",
    [
        ["Food, drink", "Food", "a;b", "R&D", "AC/DC", "C#", "C", "C++", "x|y"],
        ["hot dog", "hot", "dog"],
        ["Pop/Rock", "Pop", "Rock"],
        ["(0, 10]", "[10, 20]", "[20, 30)", "[UNK]", "(none)", "{x}"],
        ["1", "1,5", "2", "2,5", "5"],
        ["3", "4", "3+4", "4+3"],
        ["bye", "bye, bye"],
    ],
    ids=str,
)
def test_a_class_may_have_such_marks_in_its_name(load, names):
    assert sorted(load(names, names).classes) == sorted(names)


def test_a_class_that_is_stated_is_one_class(load):
    names = ("cat", "dog", "cat, dog", "['ox']")
    assert load(names, names, classes=names).labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("form", LISTS)
def test_a_list_of_one_in_text_is_that_label(load, form):
    dataset = load([form.format("cat"), "dog"], ["[]", form.format("cat")])
    assert (dataset.classes, dataset.expert_answers.tolist()) == (("cat", "dog"), [NOT_ASKED, 0])


@pytest.mark.parametrize("suffix", ["json", "parquet"])
def test_a_typed_list_is_one_label_none_or_too_many(load, suffix):
    dataset = load([[7], [8], [8]], [[], [7], None], suffix)
    assert (dataset.classes, dataset.expert_answers.tolist()) == (("7", "8"), [NOT_ASKED, 0, NOT_ASKED])
    with pytest.raises(DataError, match="1 of 2 rows have several"):
        load([{"choices": [1]}, {"choices": [2, 3]}], suffix=suffix)
