import datetime
import json
from decimal import Decimal

import numpy as np
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from model_store.errors import InputError
from model_store.inputs import Feature, RowSpec
from model_store.spelling import read_number
from training.data import DataError, DataOptions, encoded_array, load_dataset

CLEAN = "size,region,label\n1234.5,NA,a\n,EU,b\n-0.25,NA,a\n7,,b\n"
ROWS = [(1234.5, "NA"), (None, "EU"), (-0.25, "NA"), (7, None)]
SAVED_AS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.50"'),
    "german thousands": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "french thousands and a real minus": CLEAN.replace("1234", "1\u202f234").replace("-", "−"),
    "title and spaces": "Sizes\n\n" + CLEAN.replace(",", " , "),
    "pandas index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    **{f"gap as {gap}": CLEAN.replace("\n,EU", f"\n{gap},EU") for gap in ("NA", "n/a", "?", "NaN", "#N/A")},
}


@pytest.fixture
def load(tmp_path):
    def load(text, features=None, **options):
        (tmp_path / "rows.csv").write_text(text)
        return load_dataset(DataOptions(data=str(tmp_path / "rows.csv"), **options), features=features)

    return load


def values(dataset):
    return [tuple(row.values()) for row in dataset.inputs.raw(range(len(dataset.labels)))]


def column(*cells):
    return "x;label\n" + "".join(f"{cell};{n % 2}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize("form", SAVED_AS)
def test_features_read_the_same_however_they_were_saved(load, form):
    dataset = load(SAVED_AS[form])
    assert values(dataset) == ROWS
    size = Feature(name="size", decimal="comma" if "0,25" in SAVED_AS[form] else "point")
    assert dataset.inputs.default_spec().features == (size, Feature(name="region", categories=("NA",)))


@given(st.decimals(-(10**9), 10**9, places=2))
@settings(derandomize=True, max_examples=50)
def test_a_number_survives_either_style(number):
    assert read_number(f"{number:,}", "point") == float(number)
    assert read_number(f"{number:,}".translate(str.maketrans(".,", ",.")), "comma") == float(number)


def test_a_doubtful_mark_is_settled_by_the_flag_the_column_or_the_table(load):
    assert values(load(column("1.234", "5"), decimal="comma")) == [(1234,), (5,)]
    assert values(load(column("1,234", "0,5"))) == [(1.234,), (0.5,)]
    assert values(load("x;y;label\n1.234;0,5;a\n2;1;b\n")) == [(1234, 0.5), (2, 1)]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (column("5", "1.234"), {}, "line 3 .* '1.234' .* --decimal point or --decimal comma"),
        (column("1.5", "2,5"), {}, "line 2 .* '1.5' .* line 3 .* '2,5'"),
        (column("1", "2,5"), {"decimal": "point"}, "line 3 .* no number with --decimal point"),
        (column("1", "2", "three", "4"), {}, "line 4 .* 'three' .* --categorical"),
        (column("1", "2", "3", "unknown", "4O"), {}, "line 6 .* '4O'"),
        (column(*(f"{n} kg" for n in range(20)), 7), {}, "line 22 .* '7' in the column 'x', .* the unit 'kg'"),
        (column(*range(20), "5k"), {}, "line 2 .* the unit 'k'"),
        (column("12%", "5%"), {}, "line 2 .* no unit"),
        (column("a.png", "b.png"), {}, "--image-column"),
        (column("a.HEIC", "b.HEIC"), {}, "--image-column"),
        (column("1", "2"), {"image_column": "file"}, "no column 'file'"),
        ("x,X,label\n1,2,a\n", {}, "2 columns called 'x'"),
        (column("u", "v"), {"features": [Feature(name="x")]}, "line 2 .* the model takes a number"),
        (column("1", "2"), {"features": [Feature(name="y")]}, "lacks the feature 'y'"),
    ],
)
def test_a_doubtful_table_says_where(load, text, options, message):
    with pytest.raises(DataError, match=message):
        load(text, **options)


@pytest.mark.parametrize("marker", ["unknown", "\\N", "Missing", "inf", "-Inf", "#DIV/0!"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_marker_among_numbers_is_a_gap_however_common(load, marker, count):
    dataset = load(column(3, 1, 3, *[marker] * count))
    assert values(dataset) == [(3,), (1,), (3,), *[(None,)] * count]
    assert f"'x', {count} of {count + 3} cells are read as missing: {marker!r}" in dataset.notices[0]


def test_a_columns_own_marker_is_a_gap_in_requests_too(load):
    dataset = load(column(*(f"{n},5" for n in range(12)), *["Not weighed"] * 20))
    assert values(dataset)[11:13] == [(11.5,), (None,)]
    assert np.isnan(dataset.inputs.default_spec().encode({"x": "not weighed"})).all()


@pytest.mark.parametrize("unit", [" kg", "km/h", " °C", " m²", " m2", "\u00a0sq ft"])
def test_numbers_that_all_have_one_unit_are_numbers(load, unit):
    dataset = load(column(*(f"{n},5{unit}" for n in range(12)), "NA"))
    assert values(dataset)[11:] == [(11.5,), (None,)]
    assert "without the unit" in dataset.notices[0]
    assert [dataset.inputs.default_spec().encode({"x": each}) for each in (2.5, f"2,5{unit}")] == [2.5, 2.5]


@pytest.mark.parametrize(
    ("cells", "warned"),
    [
        (["36 months", "60 months"], False),
        (["low", "high", "unknown", "0"], False),
        (["unknown"], False),
        ([f"A{n}" for n in range(20)], False),
        ([f"2024-Q1-{n}" for n in range(10, 30)], False),
        ([f"{n} {unit}" for n in range(9) for unit in ("kg", "g")], True),
        ([f"₹{n}" for n in range(20)], True),
        ([1, 2, "3+", *["unknown"] * 5], True),
        ([*range(10), *"abcdefghijkl"], True),
    ],
)
def test_other_words_stay_categories_with_a_warning_if_they_may_be_amounts(load, cells, warned):
    dataset = load(column(*cells * 2))
    assert set(dataset.inputs.default_spec().features[0].categories) == set(map(str, cells))
    assert any("'x' is read as categories" in notice for notice in dataset.notices) == warned


SPELT = "amount;rate;zip;cover;member;age;label\n" + "2.500;3,5;02116;NA;TRUE;NA;a\n7;1;10001;full;FALSE;9;b\n" * 2
FIRST = {"amount": 2500, "rate": 3.5, "zip": "02116", "cover": "NA", "member": "TRUE", "age": None}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("amount", "2.500"), ("rate", "3,5"), ("zip", 2116), ("zip", 2116.0), ("cover", None)],
        *[("member", 1), ("member", True), ("age", "NA"), ("age", "?")],
    ],
)
def test_a_request_is_read_as_its_row_in_the_file(load, name, value):
    inputs = load(SPELT, categorical=("zip",)).inputs
    spec = RowSpec.model_validate_json(inputs.default_spec().model_dump_json())
    for row in (FIRST | {name: value}, next(inputs.raw([0]))):
        np.testing.assert_array_equal(spec.encode(row), [2500, 3.5, 0, 0, 1, np.nan])


@pytest.mark.parametrize("cells", [("1 000", "2"), ("1,000.5", "2"), ("1.000", "0,5"), ("−3", "1"), ("1e3", ".5")])
def test_any_cell_sent_as_text_gives_what_training_saw(load, cells):
    inputs = load(column(*cells)).inputs
    spec = inputs.default_spec()
    assert [spec.encode({"x": cell}) for cell in cells] == [spec.encode(row) for row in inputs.raw([0, 1])]


def test_features_that_a_classifier_names_take_the_tables_decimal_mark(load):
    spec = load(SPELT, features=[Feature(name="amount"), Feature(name="rate")]).inputs.default_spec()
    assert spec.encode({"amount": "2.500", "rate": "3,5"}).tolist() == [2500, 3.5]


def test_text_with_the_other_decimal_mark_is_refused(load):
    with pytest.raises(InputError, match=r"'rate' must be a number.* decimal comma"):
        load(SPELT).inputs.default_spec().encode(FIRST | {"rate": "3.5"})


@pytest.mark.parametrize(
    ("cells", "sent", "meant"),
    [
        (["007", "07"], 7, -1),
        (["07", "7"], 7, 1),
        (["1.10", "x", "y"], 1.1, 0),
        (["1.1", "x", "y"], "1.10", -1),
        (["no", "yes"], False, 0),
        (["0", "1"], True, 1),
        (["0", "1", "2"], True, -1),
        (["F", "M"], 0, -1),
        (["NA", "EU", ""], None, np.nan),
    ],
)
def test_another_spelling_finds_a_category_only_if_there_is_no_doubt(load, cells, sent, meant):
    spec = load(column(*cells * 2), categorical=("x",)).inputs.default_spec()
    np.testing.assert_array_equal(spec.encode({"x": sent}), [meant])


def test_a_label_on_a_single_row_gets_a_notice(load):
    assert load(column(*[1] * 20) + "1;0.\n").notices[0].endswith("may be a typo: '0.'.")


def test_numbers_can_be_declared_codes(load):
    dataset = load(column("01", "01", "2", "2.0", "4+"), categorical=("X",))
    assert dataset.inputs.default_spec().features[0].categories == ("01", "2")


def test_ids_get_a_warning_and_measurements_dont(load):
    rows = "".join(f"{n + 7},k{n},{n % 3},{n * 37 % 101},{n / 7:.2f},{n % 2}\n" for n in range(40))
    notices = load("number,code,CustomerID,paid,time,label\n" + rows).notices
    assert [notice.split("'")[1] for notice in notices] == ["number", "code", "CustomerID"]


def test_a_column_of_many_categories_keeps_the_commonest(load):
    dataset = load(column(*["usual"] * 3, *(f"k{n // 2}" for n in range(24_000))))
    categories = dataset.inputs.default_spec().features[0].categories
    assert len(categories) == 1000
    assert "usual" in categories


def test_typed_columns_become_what_a_client_would_send(tmp_path):
    columns = {"n": [1.5, float("nan")], "d": [Decimal("1.234"), None], "ok": [True, False], "label": [0, 1]}
    parquet.write_table(pyarrow.table(columns | {"day": [datetime.date(2020, 1, 2)] * 2}), tmp_path / "rows.parquet")
    rows = list(load_dataset(DataOptions(data=str(tmp_path / "rows.parquet"))).inputs.raw([0, 1]))
    assert json.loads(json.dumps(rows, allow_nan=False)) == [
        {"n": 1.5, "d": 1.234, "ok": "True", "day": "2020-01-02"},
        {"n": None, "d": None, "ok": "False", "day": "2020-01-02"},
    ]


def test_a_large_cached_array_gives_the_same_rows_from_its_file(load, monkeypatch):
    monkeypatch.setattr("training.data.cache._LARGEST_KEPT_MAPPED", 0)
    dataset = load(column(*range(10)))
    array = encoded_array(dataset, dataset.inputs.default_spec())
    assert array[np.array([7, 0, -1, 7])].tolist() == [[7], [0], [9], [7]]
    assert array[5:][np.array([1])].tolist() == [[6]]
    assert array[:, 0][np.array([2])].tolist() == [2]


def test_the_synthetic_set_is_half_rings_and_half_gaussians_apart_along_one_axis():
    dataset = load_dataset(DataOptions(data="synthetic"))
    points = np.array(values(dataset))
    on_ring = np.isclose(np.hypot(*points.T), 5 + dataset.labels)
    assert on_ring.mean() == pytest.approx(0.5, abs=0.03)
    first, second = (points[~on_ring & (dataset.labels == label)].mean(0) for label in (0, 1))
    assert (second - first).tolist() == [pytest.approx(3.5, abs=0.6), pytest.approx(0, abs=0.15)]
