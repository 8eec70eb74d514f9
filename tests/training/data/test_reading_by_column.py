"""Reading a column at a time gives what reading each cell or row would."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model_store.errors import InputError
from model_store.inputs import Feature
from training.data import DataError, DataOptions, encoded_batches, load_dataset
from training.data.tables.cell_values import column_values, plain_cell
from training.data.tables.column_survey import ColumnSurvey

NUMBERS = ["", "7", "-12", "0.5", "1.250", "3.", "2e3", "007"]
ODD = [" 4 ", "NA", "nan", "inf", "1e999", "1,5", "1 000", "1\n2", "$5", "red", "Red", None, 1, 1.0, True, float("nan")]
TYPED = [None, 0, 3, 2.5, -0.0, 10**400, float("nan"), float("inf")]
# A batch repeats a few cells, so that a survey soon has enough of them to take whole batches at once.
BATCHES = st.one_of(st.lists(st.sampled_from(each), min_size=1, max_size=5) for each in (NUMBERS, NUMBERS + ODD, TYPED))


@settings(max_examples=300)
@given(st.lists(BATCHES, max_size=6), st.sampled_from([None, Feature(name="x"), Feature(name="x", categories=())]))
def test_a_survey_finds_the_same_in_batches(batches, feature):
    at_once, singly, start = ColumnSurvey("x", feature), ColumnSurvey("x", feature), 0
    for cells in (60 * each for each in batches):
        at_once.add_all(start, cells, str)
        for row, cell in enumerate(cells, start):
            singly.add(row, plain_cell(cell))
        start += len(cells)

    def found(survey):
        unasked = {"ambiguous"} if "point" in survey.first else set()
        first = {sort: where for sort, where in survey.first.items() if sort not in unasked}
        totals = survey.numbers, survey.words, survey.empty, survey.with_unit
        return totals, first, list(survey.counts.items()), survey.unusual_gaps, survey.looks_like_id()

    assert found(at_once) == found(singly)


@given(BATCHES, st.sampled_from([{}, {"decimal": "point"}, {"decimal": "comma"}, {"categories": ("red",)}]))
def test_a_column_has_the_values_of_its_cells(cells, fields):
    feature = Feature(name="x", **fields)

    def outcome(read):
        try:
            return repr(list(read()))
        except InputError:
            return "refused"

    by_cell = outcome(lambda: [feature.read(plain_cell(cell)) for cell in cells])
    assert outcome(lambda: column_values(feature, cells)) == by_cell


def table(path, amounts):
    rows = (f"{amount},{'ab'[n % 2]},2026-03-{n % 28 + 1:02},{n % 3}" for n, amount in enumerate(amounts))
    path.write_text("\n".join(["amount,plan,opened,label", *rows]))
    return DataOptions(data=str(path))


def test_rows_are_encoded_as_the_service_encodes_them(tmp_path):
    inputs = load_dataset(table(tmp_path / "rows.csv", [n / 8 if n % 7 else "" for n in range(1500)])).inputs
    spec, rows = inputs.default_spec(), np.arange(3, 1500, 2)
    one_by_one = np.stack([spec.encode(raw) for raw in inputs.raw(rows)])
    assert np.concatenate(list(encoded_batches(inputs, spec, rows, 100))).tobytes() == one_by_one.tobytes()


@pytest.mark.parametrize("amount", ["1e99", "1e999"])
def test_a_number_that_is_too_large_is_refused_with_its_line(amount, tmp_path):
    with pytest.raises(DataError, match=r"line 1402 of .* must be finite"):
        load_dataset(table(tmp_path / "rows.csv", [amount if n == 1400 else n / 8 for n in range(1500)]))
