import base64
import json

import pytest

from service.ledger import retention
from tests.kit.bundles import EASY, HARD, publish_scores, publish_team, team_row
from tests.kit.chat import completion
from tests.kit.server import eventually

CONTEXT = {"subject": "Où est <b>ma</b> carte?\n\x00", "order": 2**63 - 1, "items": [{"sku": None}]}
IMAGE = {"image": base64.b64encode(HARD).decode()}
SCORES = {"scores": {"cat": 0.25, "dog": 0.75, "fox": 0}}
WAYS = {
    "form": lambda context: {"files": {"file": HARD}, "data": {"context": json.dumps(context)}},
    "json": lambda context: {"json": IMAGE | {"context": context}},
}


def stored(server, decision):
    return server.get(f"/decisions/{decision['id']}/details")["context"]


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


@pytest.mark.parametrize("way", WAYS)
def test_a_context_is_kept_whole_up_to_its_limits_and_changes_no_score(shared, way):
    plain = shared.predict(HARD)
    for context in (CONTEXT, {"a": "é" * (8192 - 4)}, nested(16), {}, None):
        reply = shared.http.post("/predict", **WAYS[way](context))
        assert reply.json()["gain"] == plain["gain"]
        assert stored(shared, reply.json()) == (context or None)
    too_large = [({"a": "é" * (8192 - 4) + "x"}, 413), ({"a": "x" * 10**5}, 413)]
    for context, status in [*too_large, (nested(17), 422), (nested(300), 422), ("text", 422), ([1], 422)]:
        reply = shared.http.post("/predict", **WAYS[way](context))
        assert (reply.status_code, reply.json()["detail"][:8]) == (status, "context:")


def test_each_input_of_a_batch_has_its_own_and_a_bad_one_fails_alone(shared):
    def send(**body):
        results = shared.http.post("/predict/batch", **body).json()["results"]
        return [stored(shared, each) if "id" in each else each["status"] for each in results]

    assert send(json={"inputs": [IMAGE | {"context": each} for each in ({"a": 1}, None, 3)]}) == [{"a": 1}, None, 422]
    files = [("file", HARD)] * 3
    assert send(files=files, data={"context": ['{"a": 1}', "", "{"]}) == [{"a": 1}, None, 422]
    assert send(files=files, data={"context": '{"a": 1}'}) == [{"a": 1}] * 3
    assert shared.http.post("/predict/batch", files=files, data={"context": ["{}", "{}"]}).status_code == 422


def test_a_retry_must_repeat_it_in_any_order_or_encoding(shared):
    retry = {"idempotency-key": "with-context"}
    first = shared.predict(IMAGE | {"context": {"a": 1, "b": 2}}, retry)
    assert shared.http.post("/predict", headers=retry, **WAYS["form"]({"b": 2, "a": 1})).json()["id"] == first["id"]
    for other in ({"a": 1}, None):
        assert shared.http.post("/predict", headers=retry, **WAYS["json"](other)).status_code == 422


def test_a_reviewer_gets_it_in_place_of_scores_and_it_goes_with_the_input(serve, store, ledger):
    server = serve("--model", publish_scores(store).reference)
    with_one, _ = server.predict(SCORES | {"context": CONTEXT}), server.predict(SCORES)
    first, second = (server.post("/reviews/claim", reviewer="ada") for _ in range(2))
    assert (first["context"], server.get(first["input_url"])) == (CONTEXT, {"features": {}})
    assert (second["context"], len(server.get(second["input_url"])["features"])) == (None, 3)
    server.post(f"/reviews/{first['id']}/answer", lease=first["lease"], label="dog")

    def pruned():
        with ledger.write() as transaction:
            retention.prune(transaction, "inputs", 0)
        return server.get(f"/decisions/{with_one['id']}/details")["input"] == "gone"

    eventually(pruned)
    assert stored(server, with_one) is None


def test_it_is_not_stored_with_an_input_that_is_not(shared):
    assert stored(shared, shared.predict({"image": base64.b64encode(EASY).decode(), "context": CONTEXT})) is None


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("sent", [True, False])
def test_a_url_gets_it_beside_the_input_unless_its_file_says_not(serve, peer, tmp_path, sent):
    peer.respond = lambda call: (200, {"label": "dog"})
    (tmp_path / "experts.toml").write_text(f'[a]\nkind = "url"\nurl = "{peer.url}"\nsend_context = {json.dumps(sent)}')
    server = serve("--experts", tmp_path / "experts.toml")
    assert [server.predict(IMAGE | more)["label"] for more in ({"context": CONTEXT}, {})] == ["dog", "dog"]
    first, second = peer.calls
    assert (json.loads(first.body) == IMAGE | {"context": CONTEXT}) if sent else first.body == HARD
    assert second.body == HARD


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(("model", "sent"), [("default", IMAGE), ("scores", SCORES)], ids=["image", "scores"])
def test_a_language_model_gets_it_as_data_and_never_among_its_instructions(serve, store, peer, tmp_path, model, sent):
    publish_scores(store, "scores")
    peer.respond = lambda call: completion("dog")
    (tmp_path / "experts.toml").write_text(f'[a]\nkind = "llm"\nurl = "{peer.url}"\nmodel = "small"')
    serve("--model", model, "--experts", tmp_path / "experts.toml").predict(sent | {"context": CONTEXT})
    system, user = (each["content"] for each in json.loads(peer.calls[0].body)["messages"])
    words = user if model == "scores" else user[1]["text"]
    assert json.loads(words.partition("Context: ")[2]) == CONTEXT
    assert "carte" not in system
    assert "0.75" not in words


@pytest.mark.databases("sqlite")
def test_a_url_that_is_asked_after_a_reviewer_gets_the_stored_one(serve, store, peer, tmp_path):
    publish_team(store, "team")
    peer.respond = lambda call: (200, {"label": "dog"})
    experts = f'[junior]\nkind = "queue"\nc0 = 0\n[senior]\nkind = "url"\nurl = "{peer.url}"\nc0 = 0.2'
    (tmp_path / "experts.toml").write_text(experts)
    server = serve("--model", "team", "--experts", tmp_path / "experts.toml")
    sent = team_row(junior=0.95, senior=0.95) | {"context": CONTEXT}
    server.predict(sent)
    claim = server.post("/reviews/claim", reviewer="ada")
    server.post(f"/reviews/{claim['id']}/unanswerable", lease=claim["lease"])
    assert json.loads(eventually(lambda: peer.calls)[0].body) == sent
