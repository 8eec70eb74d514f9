import base64
import csv
import hashlib

import pytest

from model_store.inputs import KINDS, Input
from service.export.__main__ import main as export
from service.prediction.question import Question
from tests.kit.bundles import EASY, HARD
from tests.kit.server import eventually
from tests.kit.webhooks import sending_to, verified

IMAGE = {"image": base64.b64encode(EASY).decode()}
WAYS = {
    "query": lambda reference: {"content": EASY, "params": {"reference": reference}},
    "form": lambda reference: {"files": {"file": EASY}, "data": {"reference": reference}},
    "json": lambda reference: {"json": IMAGE | {"reference": reference}},
}


def references(reply):
    return [each.get("reference", each["status"]) for each in reply.json()["results"]]


@pytest.mark.parametrize("way", WAYS)
def test_a_reference_comes_back_whole_or_is_refused(shared, way):
    for reference in (f"{way} & <b>+%20", way + "🦊" * (200 - len(way))):
        reply = shared.http.post("/predict", **WAYS[way](reference))
        assert reply.json()["reference"] == reference
        assert [each["id"] for each in shared.get("/decisions", reference=reference)["decisions"]] == [
            reply.json()["id"]
        ]
    assert shared.http.post("/predict", **WAYS[way]("")).json()["reference"] is None
    for bad in ("x" * 201, "🦊" * 300, "a\x00b", "a\nb"):
        reply = shared.http.post("/predict", **WAYS[way](bad))
        assert (reply.status_code, reply.json()["detail"][:10]) == (422, "reference:")


def test_each_input_of_a_batch_has_its_own_or_the_querys(shared):
    inputs = [IMAGE | {"reference": each} for each in ("a", 12, None, True, 1.5, ["a"])]
    reply = shared.http.post("/predict/batch?reference=all", json={"inputs": inputs})
    assert references(reply) == ["a", "12", "all", 422, 422, 422]


def test_a_form_has_one_for_each_file_or_one_for_all(shared):
    def send(files, *given):
        return shared.http.post("/predict/batch", files=[("file", EASY)] * files, data={"reference": list(given)})

    assert references(send(3, "a", "", "c")) == ["a", None, "c"]
    assert references(send(2, "a")) == ["a", "a"]
    assert references(send(256, *map(str, range(256)))) == [*map(str, range(256))]
    assert send(3, "a", "b").status_code == 422


def test_a_retry_must_repeat_the_reference_and_one_without_hashes_as_in_the_first_release(shared):
    retry = {"idempotency-key": "with-reference"}
    first = shared.predict(EASY, retry, reference="a")
    assert shared.predict(IMAGE | {"reference": "a"}, retry)["id"] == first["id"]
    for query in ("", "?reference=b"):
        assert shared.http.post(f"/predict{query}", content=EASY, headers=retry).status_code == 422
    assert Question(Input(KINDS["image"], EASY)).fingerprint() == hashlib.sha256(b"None\n" + EASY).hexdigest()


@pytest.mark.databases("sqlite")
def test_it_reaches_webhooks_and_exports_but_not_reviewers(serve, peer, database, tmp_path):
    server = serve(env=sending_to(peer))
    server.predict(HARD, reference="=1+1")
    assert "=1+1" not in str(server.review("dog"))
    assert verified(eventually(lambda: peer.calls)[0])["data"]["reference"] == "=1+1"
    for table in ("ledger", "consultations"):
        export([table, str(out := tmp_path / f"{table}.csv"), "--database", database])
        assert [row["reference"] for row in csv.DictReader(out.read_text("utf-8-sig").splitlines())] == ["'=1+1"]
