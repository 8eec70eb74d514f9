import base64

import pytest

from service.api.predict.routes import BatchReply
from tests.kit.bundles import CLASSES, EASY, HARD, picture, publish, row


def inputs(*images):
    return {"inputs": [{"image": base64.b64encode(image).decode()} for image in images]}


def test_results_come_in_order_and_a_bad_input_fails_alone(shared):
    images = [picture(index / 250, label=index % 3, size=(200, 200) if index % 7 else (4, 4)) for index in range(70)]
    body, before = inputs(*images), shared.get("/stats")["requests"]
    body["inputs"][5:8] = [{"image": "!"}, inputs(b"words")["inputs"][0], row()]
    results = shared.post("/predict/batch", **body)["results"]
    BatchReply(results=results)
    assert [each["status"] for each in results[5:8]] == [422] * 3
    for index in {*range(70)} - {5, 6, 7}:
        model = results[index]["model"]
        assert (model["label"], model["confidence"]) == (CLASSES[index % 3], pytest.approx(index / 250))
    assert shared.get("/stats")["requests"] == before + 67
    assert shared.get(f"/decisions/{results[0]['id']}") == results[0]


def test_several_files_with_c0_and_a_retry_that_is_not_charged(shared):
    def send():
        files = [("file", image) for image in (HARD, EASY, HARD)]
        return shared.http.post("/predict/batch?c0=0.3", files=files, headers={"idempotency-key": "batch"})

    first, again = send(), send()
    assert [each["cost"]["consultation"] for each in first.json()["results"]] == [0.3, 0, 0.3]
    assert len({each["id"] for each in first.json()["results"]}) == 3
    assert (again.json(), again.headers["idempotent-replayed"]) == (first.json(), "true")


@pytest.mark.parametrize(
    ("request_parts", "status", "cause"),
    [
        ({"json": inputs(*[EASY] * 257)}, 413, "limit is 256"),
        ({"files": [("file", EASY)] * 400}, 413, "limit is 256"),
        ({"json": inputs()}, 422, "no inputs"),
        ({"json": [1]}, 422, '{"inputs"'),
        ({"content": EASY}, 400, "not valid JSON"),
        ({"json": inputs(EASY), "params": {"c0": "nan"}}, 422, "c0"),
    ],
    ids=range(6),
)
def test_a_bad_batch_names_its_cause(shared, request_parts, status, cause):
    reply = shared.http.post("/predict/batch", **request_parts)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


@pytest.mark.databases("sqlite")
def test_a_model_expert_answers_the_deferred_inputs_of_a_batch(serve, store):
    publish(store, "big", shift=1)
    results = serve("--expert", "model:big").post("/predict/batch", **inputs(HARD, EASY, picture(0.4, label=1)))[
        "results"
    ]
    assert [(each["label"], each["answered_by"]) for each in results] == [
        ("dog", "expert"),
        ("cat", "model"),
        ("fox", "expert"),
    ]


FAULTY_LIBRARY = """
from PIL import Image
resize = Image.Image.resize
Image.Image.resize = lambda image, *rest: 1 / 0 if image.width == 13 else resize(image, *rest)
"""


@pytest.mark.process
@pytest.mark.databases("sqlite")
def test_an_unforeseen_failure_is_logged_and_harms_no_other_input(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_LIBRARY)
    server, unlucky = serve(env={"PYTHONPATH": str(tmp_path)}), picture(size=(13, 13))
    results = server.post("/predict/batch", **inputs(EASY, unlucky, EASY))["results"]
    assert [each["status"] for each in results] == ["answered", 500, "answered"]
    assert server.log.count("ZeroDivisionError") == 1
    assert server.http.post("/predict", content=unlucky).status_code == 500
    assert server.log.count("ZeroDivisionError") == 2
