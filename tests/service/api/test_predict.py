import base64
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from service.api.decisions import DecisionReply
from tests.kit.bundles import CLASSES, EASY, HARD, ROW, encoded, picture, publish, row

TEXT = base64.b64encode(HARD).decode()


def test_an_easy_input_is_answered_by_the_model(shared):
    reply = shared.predict(picture(0.96, 0.9, label=1))
    assert (reply["decision"], reply["status"], reply["answered_by"]) == ("predict", "answered", "model")
    assert (reply["label"], reply["reason"]) == ("dog", "gain_below_threshold")
    assert reply["cost"] == pytest.approx(
        {"consultation": 0, "expected_error": 0.04, "expected": 0.04, "realized": None}, abs=1e-6
    )
    assert uuid.UUID(reply["id"]).version == 7
    assert shared.get(f"/decisions/{reply['id']}") == reply


def test_a_hard_input_waits_in_the_queue(shared):
    reply = shared.predict(HARD)
    assert (reply["decision"], reply["status"], reply["label"]) == ("defer", "pending", None)
    assert (reply["gain"], reply["cost"]["expected"]) == pytest.approx((0.5, 0.2), abs=1e-6)
    assert shared.get(f"/decisions/{reply['id']}") == reply


@pytest.mark.parametrize("content", [EASY, HARD], ids=["easy", "hard"])
def test_replies_are_what_the_openapi_document_says(shared, content):
    reply = shared.predict(content)
    documented = DecisionReply.model_validate(reply).model_dump(mode="json", exclude={"dry_run", "input_dropped"})
    times = {name: reply[name] for name in ("created_at", "answered_at")}
    assert documented | times == reply


@pytest.mark.parametrize(
    "request_parts",
    [
        {"content": HARD, "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"content": HARD, "headers": {"content-type": "application/json"}},
        {"files": {"file": ("a.png", HARD, "text/plain")}, "data": {"top": ""}},
        {"files": {"file": (None, HARD)}},
        {"json": {"image": TEXT}},
        {"json": {"image": f"data:image/png;base64,{TEXT[:20]}\r\n{TEXT[20:]}\n"}},
        {"content": f' {{"image": "{TEXT}"}}', "headers": {"content-type": "application/x-www-form-urlencoded"}},
        {"content": f'{{"image": "{TEXT}"}}'.encode("utf-8-sig")},
    ],
    ids=range(8),
)
def test_every_encoding_gives_the_same_gain(shared, request_parts):
    assert shared.http.post("/predict", **request_parts).json()["gain"] == shared.predict(HARD)["gain"]


def test_the_documents_own_example_works(shared):
    body = shared.get("/openapi.json")["paths"]["/predict"]["post"]["requestBody"]
    assert (
        shared.predict(body["content"]["application/json"]["examples"]["image"]["value"])["model"]["label"] in CLASSES
    )


def test_c0_in_the_query_holds_for_one_request_and_a_tie_answers(shared):
    gain = shared.predict(HARD)["gain"]
    reply = shared.predict(HARD, c0=gain)
    assert (reply["decision"], reply["c0"], reply["threshold"]) == ("predict", gain, gain)
    assert shared.predict(HARD, c0=0.3)["cost"]["consultation"] == 0.3
    assert shared.predict(HARD)["c0"] == 0.1


@pytest.mark.parametrize(
    ("request_parts", "status", "cause"),
    [
        ({"content": b""}, 400, "empty"),
        ({"content": b"SECRET words"}, 422, "not an image"),
        ({"content": picture(size=(300, 300), kind="bmp")[:5000]}, 422, "truncated"),
        ({"content": bytes(1_000_001)}, 413, "too large"),
        ({"content": iter([bytes(600_000)] * 2)}, 413, "too large"),
        ({"content": encoded(Image.new("1", (9000, 9000)))}, 413, "pixels"),
        ({"content": b'{"image": "SECRET'}, 400, "not valid JSON"),
        ({"content": b"[" * 100_000}, 400, "depth limit"),
        ({"json": {"image": "SECRET!"}}, 422, "base64"),
        ({"json": {"image": "SECRET…"}}, 422, "base64"),
        ({"json": {"image": TEXT, "c0": 0.5}}, 422, "?c0="),
        ({"json": row()}, 422, "takes an image"),
        ({"files": {"upload": HARD}}, 422, "named `file`"),
        ({"content": b"SECRET", "headers": {"content-type": "multipart/form-data"}}, 400, "multipart"),
        ({"content": HARD, "params": {"c0": "nan"}}, 422, "c0: Input should be a finite number"),
        ({"content": HARD, "params": {"c0": "-0.1"}}, 422, "c0: Input should be greater than or equal to 0"),
        ({"content": HARD, "params": {"c0": "SECRET"}}, 422, "c0: Input should be a valid number"),
        ({"content": HARD, "headers": {"idempotency-key": b"SECRET\xff"}}, 422, "idempotency-key: String should match"),
        ({"content": HARD, "params": {"c0": "-1", "top": "0"}}, 422, "equal to 0; top: Input should be"),
    ],
    ids=range(19),
)
def test_bad_input_names_its_cause_and_is_not_charged(shared, request_parts, status, cause):
    before = shared.get("/stats")
    reply = shared.http.post("/predict", **request_parts)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert cause in reply.json()["detail"]
    assert "SECRET" not in reply.text
    assert shared.get("/stats") == before


def test_concurrent_callers_each_get_their_own_answer_beside_corrupt_images(shared):
    def call(index):
        content = picture(index / 250, label=index % 3, size=(200, 200) if index % 7 == 0 else (4, 4))
        return shared.http.post("/predict", content=content[:45] if index % 5 == 0 else content)

    with ThreadPoolExecutor(24) as pool:
        replies = list(pool.map(call, range(200)))
    for index, reply in enumerate(replies):
        assert reply.status_code == (422 if index % 5 == 0 else 200)
        if reply.is_success:
            model = reply.json()["model"]
            assert (model["label"], model["confidence"]) == (CLASSES[index % 3], pytest.approx(index / 250))


@pytest.mark.databases("sqlite")
def test_a_full_queue_replies_503_and_recovers(serve):
    server, slow = serve("--max-wait-seconds", 0.02), picture(size=(2000, 2000))
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: server.http.post("/predict", content=slow), range(24)))
    refused = [reply for reply in replies if reply.status_code != 200]
    assert {(reply.status_code, reply.headers["retry-after"]) for reply in refused} == {(503, "1")}
    assert server.get("/stats")["requests"] == len(replies) - len(refused)
    assert server.predict(EASY)["label"] == "cat"


@pytest.mark.databases("sqlite")
def test_nan_from_the_model_fails_that_input_rather_than_answering_it(serve, store):
    publish(store, "rows", spec=ROW)
    server = serve("--model", "rows")
    reply = server.http.post("/predict", json=row(confidence=None))
    assert (reply.status_code, "NaN" in reply.json()["detail"]) == (500, True)
    assert server.http.get("/readyz").status_code == 200
    assert server.predict(row(label=2))["label"] == "fox"
    assert server.get("/stats")["requests"] == 1


def test_another_method_or_a_closing_slash_is_told_what_to_send(shared):
    for path in ("/predict", "/predict/batch"):
        wrong_method, slashed = shared.http.get(path), shared.http.post(f"{path}/")
        assert (wrong_method.status_code, wrong_method.headers["allow"]) == (405, "POST")
        assert (slashed.status_code, slashed.headers["location"]) == (307, shared.url + path)
