"""Rows with texts and dates, with no server."""

import csv
from datetime import date

import pandas as pd
import pytest

import deferral
from deferral.score import main
from model_store.inputs import Feature, RowSpec
from model_store.inputs.dates import Dates
from tests.kit.bundles import TICKET, publish, publish_text, ticket


@pytest.fixture
def score(tmp_path):
    def scored(text):
        (tmp_path / "in.csv").write_text(text)
        main([str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), "--store", str(tmp_path / "models")])
        return read(tmp_path)

    return scored


def read(folder):
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_bad_date_or_an_empty_row_fails_alone(tmp_path, score):
    publish_text(tmp_path / "models", spec=TICKET)
    with pytest.raises(SystemExit, match="2 of 4 inputs"):
        score(f"id,subject,body,amount,opened\n1,,card,,\n2,my,{'card ' * 20},5,4.3.2026\n3,,card,5,soon\n4,,,,\n")
    found = read(tmp_path)
    assert [(row["decision"], row["truncated"]) for row in found[:2]] == [("predict", "False"), ("defer", "True")]
    assert "The cell holds 'soon'" in found[2]["error"]
    assert "no value for any" in found[3]["error"]


def test_a_tables_own_order_of_dates_is_used_however_late_it_shows(tmp_path, score):
    # The graph takes the date's trend for the class.
    opened = Feature(name="opened", dates=Dates(first_day=20454, last_day=20600, order="day first"))
    publish(tmp_path / "models", spec=RowSpec(features=(Feature(name="a"), Feature(name="b"), opened)))
    start = "a,b,opened\n" + "1,1,01/02/2026\n" * 600
    assert score(start)[0]["label"] == "fox"
    assert score(start + "1,1,01/13/2026\n")[0]["label"] == "dog"


def test_a_dataframe_decides_as_its_rows_do(tmp_path):
    publish_text(tmp_path, spec=TICKET)
    rows = [ticket(opened=date(2026, 3, 4))["features"], ticket(subject="my card " * 9, opened=None)["features"]]
    frame = pd.DataFrame(rows).astype({"opened": "datetime64[ns]", "subject": "string"})
    model = deferral.load(store=tmp_path)
    assert model.decide(frame) == model.decide(rows)
    assert [each.truncated for each in model.decide(frame)] == [False, True]
