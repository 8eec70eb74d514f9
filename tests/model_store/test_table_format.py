import csv
import io
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from model_store.table_format import from_cell, may_need_marks, to_cell


@pytest.mark.parametrize("own", ",\t")
@settings(max_examples=300)
@given(text=st.text("'\"=-@ \t\r\n;,|a"))
@example(text="x;=1+1;")
@example(text='x;"=1+1')
@example(text="x\n=1+1;")
def test_no_separator_finds_a_formula_and_the_text_comes_back(own, text):
    file = io.StringIO(newline="")
    csv.writer(file, delimiter=own).writerow(["id", cell := to_cell(text, own), "end"])
    for separator in ",;\t|":
        found = [
            each for row in csv.reader(io.StringIO(file.getvalue(), newline=""), delimiter=separator) for each in row
        ]
        assert [each for each in found if re.match(r"\s*[-+=@]", each)] == []
    assert (from_cell(cell, own), may_need_marks([text], own)) == (text, cell != text)


@pytest.mark.parametrize("text", ["well-known; a - b", "[1, -2]", "me@example.com", "-1.5", "it's; 'tis"])
def test_ordinary_text_is_left_alone(text):
    assert to_cell(text) == from_cell(text) == text
