import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from model_store.manifest import upgraded
from tests.kit.tickets import features_of, save_tickets, tickets
from training.data import DataError, DataOptions, load_dataset
from training.fitting.data_review import description
from training.fitting.leaks import find_leaks
from training.frames import as_source

TICKETS = list(tickets(300))
RANDOM = random.Random(0)
WORDS = [
    "login",
    "invoice",
    "broken",
    "slow",
    "export",
    "report",
    "account",
    "screen",
    "crash",
    "upgrade",
    "cancel",
    "address",
    "email",
    "reset",
]


@pytest.fixture
def load(tmp_path):
    def loaded(rows=TICKETS, dates="%Y-%m-%d", features=None, **options):
        data = save_tickets(tmp_path / "tickets.csv", rows, dates)
        return load_dataset(DataOptions(data=data, **options), features=features)

    return loaded


def with_column(name, cells):
    return [row | {name: cell} for row, cell in zip(TICKETS, cells, strict=False)]


def sorts(dataset):
    return {
        each.name: "text" if each.is_text else "date" if each.dates else "number" if each.is_numeric else "category"
        for each in dataset.inputs.default_spec().features
    }


def rows_of(dataset):
    return list(dataset.inputs.raw(range(len(dataset.inputs))))


def test_a_ticket_table_needs_no_flag_and_the_fit_says_how_it_was_read(load):
    dataset = load(dates="%d/%m/%Y")
    assert sorts(dataset) == {
        "subject": "text",
        "body": "text",
        "amount": "number",
        "opened": "date",
        "plan": "category",
    }
    assert rows_of(dataset) == [features_of(row) | {"subject": row["subject"] or None} for row in TICKETS]
    assert not dataset.notices
    said, days = description(dataset, dataset.inputs.default_spec().features), [row["opened"] for row in TICKETS]
    assert "Columns read as free text (2): 'subject', 'body'." in said
    assert f"'opened': {min(days)} to {max(days)}, written with the day first" in said


def some(make):
    return [make(row) for row in range(300)]


@pytest.mark.parametrize(
    ("name", "cells", "sort"),
    [
        ("c", some(lambda _: " ".join(RANDOM.sample(WORDS, 2))), "text"),
        ("c", some(lambda n: f"Hello, this is a template about {WORDS[n % 14]} number {n % 28} for you all"), "text"),
        ("c", some(lambda n: " ".join(RANDOM.sample(WORDS, 6)) if n % 40 == 0 else ""), "text"),
        ("c", some(lambda n: " ".join(RANDOM.sample(WORDS, 5)) + " photo.png" * (n < 9)), "text"),
        ("emailSubject", some(lambda n: f"I really cannot {WORDS[n % 8]}"), "text"),
        ("job_title", some(lambda n: f"{WORDS[n % 8]} manager"), "category"),
        ("c", some(lambda n: f"Cannot {WORDS[n % 8]}"), "category"),
        ("subject", some(lambda n: WORDS[n % 8]), "category"),
        ("c", some(lambda n: f"Problem with a credit {WORDS[n % 14]} {WORDS[n % 3]}"), "category"),
        ("c", some(lambda _: " ".join(RANDOM.sample(WORDS, 2)).title()), "category"),
        ("c", some(lambda n: f"INV 2026 {n:04}"), "category"),
        ("c", some(lambda n: f"SW{n % 9} {n}AA"), "category"),
        ("c", some(lambda n: f"{WORDS[n % 14]}{n}@example.com"), "category"),
        ("c", some(lambda n: f"1.{n % 12}.{n % 14}"), "category"),
        ("c", some(lambda n: f"{n % 70} square metres"), "number"),
        ("c", some(lambda n: f"2026-0{1 + n % 3}"), "date"),
        ("c", some(lambda n: "never" if n % 3 else f"{1 + n % 28} Mar 2026"), "date"),
    ],
)
def test_each_column_is_told_by_its_cells(load, name, cells, sort):
    assert sorts(load(with_column(name, cells)))[name] == sort


def test_the_flag_for_categories_overrules_both(load):
    assert {*map(sorts(load(categorical=("body", "opened"))).get, ("body", "opened"))} == {"category"}


@pytest.mark.parametrize("dates", ["%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%dT00:00:00Z"])
def test_dates_give_the_same_rows_however_they_are_written(load, dates):
    assert rows_of(load(dates=dates)) == rows_of(load())


def test_an_order_that_nothing_shows_is_refused_unless_points_or_another_column_or_the_model_do(load):
    early = [row | {"opened": row["opened"].replace(day=1 + n % 12)} for n, row in enumerate(TICKETS)]
    with pytest.raises(DataError, match=r"line \d+ .* either the day or the month may come first. No day"):
        load(early, "%d/%m/%Y")
    expected = [row["opened"].isoformat() for row in early]
    model = load(dates="%m/%d/%Y").inputs.default_spec().features
    for dataset in (
        lambda: load(early, "%d.%m.%Y"),
        lambda: load([row | {"due": "12/31/2026"} for row in early], "%m/%d/%Y"),
        lambda: load(early, "%m/%d/%Y", model),
    ):
        assert [row["opened"] for row in rows_of(dataset())] == expected


def test_another_table_may_write_a_models_dates_in_the_other_order(load):
    spec = load(dates="%m/%d/%Y").inputs.default_spec()
    dataset = load(dates="%d/%m/%Y", features=spec.features)
    assert (dataset.inputs.default_spec(), rows_of(dataset)[0]) == (spec, features_of(TICKETS[0]))


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("31/02/2026", "line 302 .* '31/02/2026' in the column 'opened', which holds dates"),
        ("02/20/2026", "month first"),
    ],
)
def test_a_bad_cell_among_dates_is_named(load, cell, cause):
    with pytest.raises(DataError, match=cause):
        load([*TICKETS, TICKETS[0] | {"opened": cell}], "%d/%m/%Y")


@pytest.mark.parametrize("months", [("April", "Mai"), ("März", "Mai")])
def test_dates_in_another_language_are_refused_rather_than_read_as_categories(load, months):
    rows = with_column("c", some(lambda n: f"{1 + n % 28}. {months[n % 2]} 2026"))
    with pytest.raises(DataError, match=r"column 'c' .* only English months"):
        load(rows)
    assert sorts(load(rows, categorical=("c",)))["c"] == "category"


def test_a_column_that_is_only_partly_dates_gets_a_warning(load):
    cells = some(lambda n: f"{1 + n % 28}. April 2026" if n % 2 else f"week-{n % 28}")
    assert any("If it holds dates" in notice for notice in load(with_column("c", cells)).notices)


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".jsonl", ""])
def test_typed_dates_and_times_are_dates(tmp_path, suffix):
    start = datetime(2026, 3, 4, tzinfo=UTC)
    times = pd.Series([None, *(start + timedelta(hours=7 * n) for n in range(299))]).dt.tz_convert("Asia/Tokyo")
    frame, path = pd.DataFrame(TICKETS).assign(seen=times), tmp_path / f"tickets{suffix}"
    if suffix == ".parquet":
        frame.to_parquet(path)
    elif suffix == ".xlsx":
        frame.assign(seen=times.dt.tz_convert(None)).to_excel(path, index=False)
    elif suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    dataset = load_dataset(DataOptions(data=str(path), tables={} if suffix else {str(path): as_source(frame)}))
    spec = dataset.inputs.default_spec()
    assert [each.dates.has_times for each in spec.features if each.dates] == [False, True]
    np.testing.assert_array_equal([spec.encode(row)[-1] for row in rows_of(dataset)[:4]], [np.nan, 0, 7, 14])


def test_exported_cases_keep_their_texts_and_widen_the_span(load, tmp_path):
    case = {"decision_id": "a", "label": "card", "expert": "", "label_source": "truth"}
    case |= features_of(TICKETS[0]) | {"subject": "007", "body": "'=1+1", "opened": "02/03/2027"}
    dataset = load(dates="%d/%m/%Y", more_data=(save_tickets(tmp_path / "cases.csv", [case]),))
    last = rows_of(dataset)[-1]
    assert (last["subject"], last["body"], last["opened"]) == ("007", "=1+1", "2027-03-02")
    dates = dataset.inputs.default_spec().features[3].dates
    assert (dates.last_day, dates.order) == (20879, "day first")


def test_a_ticket_that_was_sent_again_shares_a_split_whatever_its_fields(load):
    first = [row | {"body": f"{row['body']} Order {n} of batch {7 * n}"} for n, row in enumerate(TICKETS)]
    again = [row | {"body": f"Forwarded: {row['body']}", "amount": row["amount"] + 50} for row in first]
    splits = load([*first, *again]).splits
    assert (splits[:300] == splits[300:]).mean() > 0.97


def leaks(dataset):
    return list(find_leaks(dataset, dataset.inputs.default_spec(), set()))


def test_a_date_or_a_text_that_only_one_class_has_is_a_leak(load):
    refunded = [row["label"] == "large refund" for row in TICKETS]
    assert leaks(load()) == []
    assert leaks(load(with_column("paid", ["2026-03-24" * each for each in refunded]))) == ["paid"]
    notes = [" ".join(RANDOM.sample(WORDS, 6)) * each for each in refunded]
    assert leaks(load(with_column("outcome", notes))) == ["outcome"]


def test_a_column_is_judged_against_what_the_texts_give(load):
    topics = [row | {"label": row["label"].split()[-1]} for row in TICKETS]
    assert leaks(load([row | {"queue": row["label"]} for row in topics])) == ["queue"]
    chosen = [row | {"menu": row["label"] if n % 30 else "card"} for n, row in enumerate(topics)]
    assert leaks(load(chosen)) == []
    assert leaks(load(chosen, ignore=("body", "subject"))) == ["menu"]


@pytest.mark.parametrize("kind", ["text", "row"])
def test_a_recipe_of_format_2_reads_its_table_as_it_did(tmp_path, kind):
    data = {"data": save_tickets(tmp_path / "t.csv", TICKETS), "text_column": "body" if kind == "text" else None}
    words = [{"name": name, "categories": []} for name in ("subject", "body", "opened", "plan")]
    spec = {"kind": kind} | ({"features": [*words, {"name": "amount"}]} if kind == "row" else {})
    document = {"format_version": 2, "classes": ["a", "b"], "c0": 0, "calibrated": True, "expert": {"kind": "none"}}
    document |= {"input": spec, "recipe": {"data": data, "refit_flags": {"data": data}}}
    before, recipe = json.dumps(document), upgraded(document).recipe
    assert json.dumps(document) == before
    for flags in (recipe, recipe["refit_flags"]):
        dataset = load_dataset(DataOptions.model_validate(flags["data"]))
        assert (dataset.inputs.kind, set(sorts(dataset).values()) - {"number", "category"}) == (kind, set())
