"""A table of texts, numbers and dates, from its fit to its refit."""

import csv
from datetime import date

import numpy as np
import pandas as pd
import pytest

import deferral
from deferral import learn, score
from model_store.store import Store
from tests.kit.console import MARKUP
from tests.kit.in_process import InProcess
from tests.kit.language_models import save_model
from tests.kit.tickets import features_of, save_tickets, tickets
from training import evaluate, fit, replay

TICKETS, NEW = list(tickets(500)), list(tickets(120, seed=1))
QUICK = ["--head", "ngrams", "linear", "--folds", "1"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DEFERRAL_STORE", raising=False)
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))


def scored(table):
    score.main([table, "-o", "out.csv"])
    with open("out.csv", encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def accuracy(labels, rows=NEW):
    return np.mean([label == row["label"] for label, row in zip(labels, rows, strict=True)])


def test_tickets_are_fitted_reported_served_scored_and_learnt_from(tmp_path, capsys):
    marked = [row | {"subject": f"{MARKUP} {row['subject']}"} for row in TICKETS]
    fit.main(["--data", save_tickets(tmp_path / "tickets.csv", marked, "%d/%m/%Y"), *QUICK])
    evaluate.main(["--html", "report.html"])
    report = (tmp_path / "report.html").read_text()
    assert ("subject: &lt;img" in report, MARKUP in report) == (True, False)

    later = [
        row | {"opened": row["opened"].replace(year=2040, day=13), "subject": f"{MARKUP} {row['subject']}"}
        for row in NEW
    ]
    offline = scored(save_tickets(tmp_path / "new.csv", later, "%m/%d/%Y"))
    assert accuracy(row["model_label"] for row in offline) > 0.9

    with InProcess(tmp_path, "--keep-inputs", "all") as service:
        replies = service.post("/predict/batch", inputs=[{"features": features_of(row)} for row in later])["results"]
        assert [each["gain"] for each in replies] == pytest.approx([float(row["gain"]) for row in offline], abs=1e-4)
        service.post(
            "/decisions/truth",
            truths=[{"id": a["id"], "label": b["label"]} for a, b in zip(replies, later, strict=True)],
        )
        replay.main(["--url", service.url, "--limit", "10"])
        assert service.get("/stats")["requests"] == len(later) + 10
        learn.main([])
        assert "'opened': 2025-01-01 to 2040-12-13, written with the day first" in capsys.readouterr().out


def test_a_lone_text_is_found_again_under_its_own_name(tmp_path):
    frame = pd.DataFrame(TICKETS)[["body", "label", "expert"]].rename(columns={"body": "what they said"})
    frame.rename_axis("id").to_csv("tickets.csv")
    fit.main(["--data", "tickets.csv", "--head", "ngrams", "--folds", "1"])
    evaluate.main([])
    (tmp_path / "new.csv").write_text("id,what they said\n1,my pin is blocked\n")
    assert (Store("models").open("default").manifest.input.kind, scored("new.csv")[0]["model_label"]) == (
        "text",
        "card",
    )


@pytest.mark.usual_export
def test_an_encoder_reads_a_dataframes_texts_beside_its_fields(tmp_path):
    rows = [row | {"label": "big" if row["amount"] > 200 else "small"} for row in (*TICKETS, *NEW)]
    frame = pd.DataFrame(rows).drop(columns="expert").astype({"opened": "datetime64[ns]"})
    model = deferral.fit(
        frame[:500],
        arch=save_model(tmp_path / "encoder"),
        freeze=True,
        head="linear",
        folds=1,
        keep_column="amount",
    )
    assert accuracy([each.model_label for each in model.decide(frame[500:])], rows[500:]) > 0.9


def test_a_network_learns_the_weekday_of_dates_that_it_never_saw(tmp_path):
    def by_day(rows):
        return [
            {"opened": row["opened"], "amount": row["amount"], "label": str(row["opened"].weekday() > 4)}
            for row in rows
        ]

    data = save_tickets(tmp_path / "days.csv", by_day(TICKETS), "%d %b %Y")
    fit.main(["--data", data, "--arch", "linear", "--folds", "1", "--expert", "specialist:2:0.9"])
    later = by_day(row | {"opened": date.fromordinal(row["opened"].toordinal() + 5000)} for row in NEW)
    assert accuracy([row["model_label"] for row in scored(save_tickets(tmp_path / "new.csv", later))], later) > 0.95


@pytest.mark.usual_export
def test_a_log_of_scores_may_have_texts_and_dates(tmp_path):
    log = [
        row | {"label": str(n % 2), "expert": str(n % 2), "score:1": 0.2 + 0.6 * (n % 2) * (n % 7 > 0)}
        for n, row in enumerate(TICKETS)
    ]
    fit.main(["--data", (data := save_tickets(tmp_path / "log.csv", log)), "--base", "scores"])
    evaluate.main([])
    assert [row["model_label"] for row in scored(data)[:2]] == ["0", "1"]
