"""Rows with texts and dates, in a service."""

import json
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from deferral_client import Client
from model_store.inputs import KINDS, Feature, Input, RowSpec
from model_store.inputs.text import MAX_CHARACTERS
from model_store.remote.prompt import Prompt
from model_store.store import Store
from service.export.__main__ import main as export
from tests.kit.bundles import CLASSES, TEXT, TICKET, publish_text, ticket
from tests.kit.server import eventually
from training.data import DataOptions, load_dataset

pytestmark = pytest.mark.databases("sqlite")

LONG = "my card is a card, please help today\n" * 50


@pytest.fixture
def server(serve, store):
    publish_text(store, "tickets", TICKET)
    return serve("--model", "tickets", "--keep-inputs", "all")


def test_a_long_text_is_cut_for_the_model_and_whole_for_its_experts(server):
    short, long = server.predict(ticket()), server.predict(sent := ticket(body=LONG))
    assert [(each["decision"], each["truncated"]) for each in (short, long)] == [("predict", False), ("defer", True)]
    assert server.get(f"/reviews/{long['id']}/input") == sent
    assert json.loads(Prompt("", CLASSES, {}).messages(Input(KINDS["row"], sent["features"]))[1]["content"]) == sent
    assert server.get("/model")["input"]["text"]["max_tokens"] == 8


def test_a_bad_date_or_text_is_refused_by_its_name_and_spoils_no_batch(server):
    for body, status, cause in [
        (ticket(opened="03/24/2026"), 422, "'opened' must be null or a real date"),
        (ticket(opened=1772582400), 422, "or with the day first"),
        (ticket(body={"html": "card"}), 422, "'body' must be text or null"),
        (ticket(body="a" * (MAX_CHARACTERS + 1)), 413, "'body' is too long"),
        ({"text": "card"}, 422, "this model takes a row"),
    ]:
        reply = server.http.post("/predict", json=body)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text
    inputs = [ticket(body="", opened=None), ticket(opened="soon"), ticket(subject=LONG, opened="24/03/2026")]
    assert [each.get("truncated") for each in server.post("/predict/batch", inputs=inputs)["results"]] == [
        False,
        None,
        True,
    ]
    tensor = {"name": "input", "datatype": "BYTES", "shape": [3], "data": list(map(json.dumps, inputs))}
    outputs = {
        each["name"]: each["data"] for each in server.post("/v2/models/tickets/infer", inputs=[tensor])["outputs"]
    }
    assert outputs["status"] == ["answered", "failed", "pending"]


def test_the_client_sends_pythons_dates_and_gaps(server):
    moments = [date(2026, 3, 4), datetime(2026, 3, 4, 9, tzinfo=UTC), np.datetime64("2026-03-04", "ns"), pd.NaT]
    with Client(server.url) as client:
        ids = [client.predict(**ticket(opened=each, subject=pd.NA)).id for each in moments]
    sent = [server.get(f"/decisions/{each}/input")["features"] for each in ids]
    assert [(each["opened"][:10], each["subject"]) for each in sent] == [("2026-03-04", None)] * 3 + [("NaT", None)]


def test_exported_cases_are_read_back_as_the_model_read_them(server, database, tmp_path):
    rows = [
        ticket(subject=subject, body=f'{subject} a "b";\r\nc,\td\n\nمرحبا', opened=opened)["features"]
        for subject, opened in [
            ("=SUM(1, 2)", "4/3/2026"),
            ("2.500", None),
            ("007", "2026-03-04T23:00-05:00"),
            (None, ""),
        ]
    ]
    for row in rows:
        server.predict({"features": row})
        server.review("dog")
    export(["cases", str(out := tmp_path / "cases.csv"), "--database", database])
    dataset = load_dataset(DataOptions(data=str(out)), classes=CLASSES, features=TICKET.features)
    assert list(map(TICKET.identity, dataset.inputs.raw(range(len(rows))))) == list(map(TICKET.identity, rows))


def test_a_version_with_another_text_and_date_shadows_and_then_serves_the_same_callers(serve, store):
    more = (Feature(name="notes", is_text=True), TICKET.features[-1].model_copy(update={"name": "due"}))
    publish_text(store, "tickets", TICKET)
    publish_text(store, "tickets", RowSpec(features=(*more, *TICKET.features), text=TEXT))
    server = serve("--model", "tickets", "--shadow", "tickets@2")

    def comparisons():
        return server.get("/stats/shadow")["comparisons"]

    eventually(lambda: server.predict(ticket()) and any(each["scored"] for each in comparisons()), 60)
    Store(store).promote("tickets", 2)
    eventually(lambda: server.predict(ticket())["model"]["version"] == 2)
    assert server.predict(ticket(notes=LONG))["truncated"]
