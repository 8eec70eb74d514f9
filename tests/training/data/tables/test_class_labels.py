import json

import pyarrow
import pytest
from pyarrow import parquet

from training.data import NOT_ASKED, DataError, DataOptions, load_dataset
from training.data.tables.class_labels import NamedClasses, class_names
from training.data.tables.parquet_table import ParquetTable
from training.data.tables.table import text_column

TREES = ["oak", "birch", "pine"]


@pytest.fixture
def write(tmp_path):
    def write(names, file="rows.parquet", **columns):
        features = {column: {"names": each, "_type": "ClassLabel"} for column, each in names.items()}
        metadata = {"huggingface": json.dumps({"info": {"features": features | {"x": {"_type": "Value"}}}})}
        table = pyarrow.table({"x": range(len(columns["label"])), **columns}, metadata=metadata)
        parquet.write_table(table, tmp_path / file)
        return DataOptions(data=str(tmp_path / file))

    return write


@pytest.mark.parametrize(
    ("names", "answers"),
    [({"expert": TREES}, [0, -1, 2, 1]), ({"expert": TREES[::-1]}, [2, -1, 0, 1]), ({}, [0.0, None, 2.0, 1.0])],
)
def test_labels_and_answers_take_the_files_names_in_its_order(write, names, answers):
    dataset = load_dataset(write({"label": TREES} | names, label=[0, 1, 2, 0], expert=answers))
    assert (dataset.classes, dataset.labels.tolist()) == (tuple(TREES), [0, 1, 2, 0])
    assert dataset.expert_answers.tolist() == [0, NOT_ASKED, 2, 1]


def test_each_of_several_experts_takes_them_too(write, tmp_path):
    options = write(
        {"label": TREES, "expert:a": TREES[::-1]}, label=[0, 1], **{"expert:a": [0, -1], "Expert:b": [0, 2]}
    )
    table = ParquetTable(tmp_path / "rows.parquet", [tmp_path / "rows.parquet"])
    named = NamedClasses(table, class_names(table), options, None)
    assert [text_column(named, each) for each in ("expert:a", "Expert:b")] == [["pine", ""], ["oak", "pine"]]


def test_rows_with_no_label_are_left_out(write):
    dataset = load_dataset(write({"label": TREES}, label=[-1, 0, 1, -1, 2]))
    assert (dataset.classes, dataset.labels.tolist()) == (tuple(TREES), [0, 1, 2])
    assert list(dataset.inputs.raw(range(3))) == [{"x": 1}, {"x": 2}, {"x": 4}]
    assert dataset.inputs.describe(2).startswith("row 5 of")
    assert any(notice.startswith("2 rows of") for notice in dataset.notices)


def test_a_list_of_one_label_takes_its_name(tmp_path):
    features = {"label": {"feature": {"names": TREES, "_type": "ClassLabel"}, "_type": "List"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pyarrow.table({"x": [1, 2], "label": [[2], [0]]}, metadata=metadata), tmp_path / "rows.pq")
    dataset = load_dataset(DataOptions(data=str(tmp_path / "rows.pq")))
    assert (dataset.classes, dataset.labels.tolist()) == (("oak", "pine"), [1, 0])


def test_minus_one_is_a_class_where_the_file_names_none(write):
    assert load_dataset(write({}, label=[-1, 1])).classes == ("-1", "1")


@pytest.mark.parametrize(
    ("classes", "labels"),
    [(["0", "1", "2"], [0, 1, 2]), (["a", "b", "c"], [0, 1, 2]), (["Birch", "Oak", "Pine"], [1, 0, 2])],
)
def test_a_model_is_matched_by_name_if_it_has_the_names_and_else_by_number(write, classes, labels):
    assert load_dataset(write({"label": TREES}, label=[0, 1, 2]), classes=classes).labels.tolist() == labels


def test_an_export_from_a_model_of_the_integers_joins_the_named_rows(write, tmp_path):
    (tmp_path / "cases.csv").write_text("x,label,label_source\n7,2,truth\n8,0,truth\n")
    options = write({"label": TREES}, label=[0, 1, 2]).model_copy(update={"more_data": (str(tmp_path / "cases.csv"),)})
    assert load_dataset(options).labels.tolist() == [0, 1, 2, 2, 0]


def test_two_classes_of_one_name_stay_apart(write):
    assert load_dataset(write({"label": ["crane", "Crane"]}, label=[0, 1])).classes == ("crane (0)", "Crane (1)")


@pytest.mark.parametrize(("labels", "message"), [([-1, -1], "every row .* no label"), ([0, 3], "row 2 .* names 3")])
def test_labels_that_name_no_class_are_refused(write, labels, message):
    with pytest.raises(DataError, match=message):
        load_dataset(write({"label": TREES}, label=labels))


def test_parts_must_agree_on_the_names(write, tmp_path):
    write({"label": TREES}, "a.parquet", label=[0, 1, 2])
    assert load_dataset(DataOptions(data=str(tmp_path))).classes == tuple(TREES)
    write({"label": TREES[::-1]}, "b.parquet", label=[0, 1, 2])
    with pytest.raises(DataError, match=r"b\.parquet has other class names"):
        load_dataset(DataOptions(data=str(tmp_path)))
