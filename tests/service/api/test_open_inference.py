"""The Open Inference Protocol, through Triton's own client at its defaults."""

import base64
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

from service.ledger import keys
from tests.kit.bundles import EASY, HARD, ROW, publish, publish_text, row

pytestmark = pytest.mark.databases("sqlite")
INFER = "/v2/models/default/infer"


def client(server):
    return triton.InferenceServerClient(f"127.0.0.1:{server.port}")


def infer(server, *elements, model="default", binary=True, headers=(), **options):
    tensor = triton.InferInput("input", [len(elements)], "BYTES")
    tensor.set_data_from_numpy(np.array(elements, object), binary_data=binary)
    with client(server) as connection:
        return connection.infer(model, [tensor], headers=dict(headers), **options)  # It adds to the headers.


def texts(result, name):
    return [each.decode() if isinstance(each, bytes) else each for each in result.as_numpy(name)]


def refusal(server, *elements, **options):
    with pytest.raises(InferenceServerException) as raised:
        infer(server, *elements, **options)
    return int(raised.value.status()), raised.value.message()


def test_each_element_gets_the_decision_that_predict_gives_and_the_ledger_has_it(shared):
    result = infer(shared, EASY, b"no image", HARD, request_id="mine")
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("mine", "1")
    assert texts(result, "status") == ["answered", "failed", "pending"]
    assert texts(result, "label") == ["cat", "", ""]
    assert [each[:12] for each in texts(result, "error")] == ["", "not an image", ""]
    assert np.isnan(result.as_numpy("gain")[1])
    for index, sent in [(0, EASY), (2, HARD)]:
        stored, direct = shared.get(f"/decisions/{texts(result, 'id')[index]}"), shared.predict(sent)
        assert json.loads(texts(result, "json")[index]) == stored
        for name in ("decision", "reason"):
            assert texts(result, name)[index] == direct[name]
        for name in ("gain", "c0", "threshold", "expert_accuracy"):
            assert result.as_numpy(name)[index] == direct[name]
        assert result.as_numpy("confidence")[index] == direct["model"]["confidence"]
        assert texts(result, "model_label")[index] == direct["model"]["label"]


def test_probes_and_metadata_describe_what_is_served(shared):
    with client(shared) as connection:
        assert connection.is_server_live()
        assert connection.is_server_ready()
        asked = [("default", ""), ("default", "1"), ("default", "2"), ("other", "")]
        assert [connection.is_model_ready(*each) for each in asked] == [True, True, False, False]
        assert "binary_tensor_data" in connection.get_server_metadata()["extensions"]
        metadata, config = connection.get_model_metadata("default"), connection.get_model_config("default", "1")
    assert metadata["inputs"] == [{"name": "input", "datatype": "BYTES", "shape": [-1]}]
    sent = [(each["name"], each["datatype"]) for each in infer(shared, EASY).get_response()["outputs"]]
    assert [(each["name"], each["datatype"]) for each in metadata["outputs"]] == sent
    assert [each["name"] for each in config["output"]] == [name for name, _ in sent]
    # KServe's client reads the bodies.
    paths = ("health/live", "health/ready", "models/default/ready")
    bodies = [{"live": True}, {"ready": True}, {"name": "default", "ready": True}]
    assert [shared.get(f"/v2/{path}") for path in paths] == bodies


def test_plain_json_takes_base64_and_outputs_can_be_chosen(shared):
    tensor = {"name": "images", "datatype": "BYTES", "shape": [1, 1], "data": [[base64.b64encode(EASY).decode()]]}
    reply = shared.post(INFER, inputs=[tensor], outputs=[{"name": "label"}])
    assert reply["outputs"] == [{"name": "label", "datatype": "BYTES", "shape": [1], "data": ["cat"]}]
    mixed = [triton.InferRequestedOutput("c0", binary_data=False), triton.InferRequestedOutput("decision")]
    result = infer(shared, HARD, outputs=mixed, parameters={"c0": 0.75})
    assert (result.get_output("c0")["data"], texts(result, "decision")) == ([0.75], ["predict"])


def test_parameters_and_a_retry_work_as_on_predict(shared):
    before = shared.get("/stats")["requests"]
    infer(shared, EASY, parameters={"dry_run": True})
    options = {
        "headers": {"Idempotency-Key": "once"},
        "parameters": {"reference": "order-1", "context": '{"shop": "Faro"}', "top": 2},
    }
    first, again = (infer(shared, EASY, HARD, **options) for _ in range(2))
    assert texts(first, "id") == texts(again, "id")
    assert texts(again, "reference") == ["order-1"] * 2
    assert shared.get(f"/decisions/{texts(first, 'id')[1]}/details")["context"] == {"shop": "Faro"}
    assert len(json.loads(texts(first, "json")[0])["model"]["top"]) == 2
    assert shared.get("/stats")["requests"] == before + 2


@pytest.mark.parametrize("binary", [True, False])
def test_rows_and_texts(serve, store, tmp_path, binary):
    publish(store, "rows", spec=ROW)
    elements = [row(label=1) | {"reference": "own"}, row(label=2)["features"], {"other": 1}]
    result = infer(serve("--model", "rows"), *map(json.dumps, elements), "{", model="rows", binary=binary)
    assert (texts(result, "label"), texts(result, "reference")) == (["dog", "fox", "", ""], ["own", "", "", ""])
    assert "unknown feature 'other'" in texts(result, "error")[2]
    assert "not valid JSON" in texts(result, "error")[3]

    publish_text(store, "texts")
    server = serve("--model", "texts", "--database", f"sqlite:///{tmp_path}/texts.db")
    result = infer(server, "café", long := '{"text": "a text that looks like JSON"}', model="texts", binary=binary)
    assert server.get(f"/reviews/{texts(result, 'id')[1]}/input") == {"text": long}
    many = "[" + "0," * 600_000 + "0]"
    assert refusal(serve("--model", "rows"), many, many, model="rows", binary=binary)[0] == 413


def test_keys_and_their_limits_hold(serve, key, ledger):
    ours, reviewer = key("shop", "client"), key("ann", "reviewer")
    with ledger.write() as transaction:
        keys.set_quota(transaction, "shop", keys.Quota(inputs_per_minute=3, min_c0=0.05))
    server = serve()
    assert refusal(server, EASY) == (401, "an API key is needed: send it as `Authorization: Bearer KEY`")
    assert refusal(server, EASY, headers=reviewer)[0] == 403
    assert refusal(server, EASY, headers=ours, parameters={"c0": 0}) == (403, "this key may not set c0 below 0.05")
    (made, _, _) = texts(infer(server, EASY, EASY, EASY, headers=ours), "id")
    assert refusal(server, EASY, EASY, headers=ours) == (429, "this key may send 3 inputs a minute")
    assert server.http.get(f"/decisions/{made}", headers=ours).status_code == 200


@pytest.mark.parametrize(
    ("elements", "options", "status", "cause"),
    [
        ([b"no image"], {}, 422, "not an image"),
        ([EASY] * 257, {}, 413, "the limit is 256 inputs"),
        ([EASY], {"model": "other"}, 404, "this service's is 'default'"),
        ([EASY], {"model_version": "2"}, 404, "only version 1"),
        ([EASY], {"parameters": {"c0": -1}}, 422, "c0"),
        ([EASY], {"parameters": {"context": "words"}}, 422, "context: it is not valid JSON"),
        ([EASY], {"outputs": [triton.InferRequestedOutput("logits")]}, 422, "the outputs are id,"),
        ([EASY], {"outputs": [triton.InferRequestedOutput("label", class_count=2)]}, 422, "classification"),
        ([EASY], {"request_compression_algorithm": "gzip"}, 415, "compressed"),
        ([EASY.ljust(1_000_000)], {}, 413, "the limit is 1,000,000 bytes"),
    ],
)
def test_the_client_is_told_the_cause_of_a_refusal_and_nothing_is_decided(shared, elements, options, status, cause):
    before = shared.get("/stats")["requests"]
    refused = refusal(shared, *elements, **options)
    assert (refused[0], cause in refused[1]) == (status, True), refused
    assert shared.get("/stats")["requests"] == before


@pytest.mark.parametrize(
    ("tensor", "tail", "cause"),
    [
        ({"datatype": "FP32", "data": [1.0]}, b"", "must be BYTES"),
        ({"data": [1]}, b"", "must be a string"),
        ({"data": ["a", "b"]}, b"", "as its shape says"),
        ({"shape": [0], "data": []}, b"", "one element or more"),
        ({"shape": [-1], "data": ["a"]}, b"", "inputs.0.shape.0"),
        ({"parameters": {"binary_data_size": 9}}, b"\1\0\0\0a", "must be the 5 bytes"),
        ({"parameters": {"binary_data_size": 5}}, struct.pack("<I", 2**32 - 1) + b"a", "ends inside an element"),
        ({"parameters": {"binary_data_size": 400_000}}, bytes(400_000), "as its shape says"),
    ],
    ids=range(8),
)
def test_a_malformed_tensor_is_refused(shared, tensor, tail, cause):
    header = json.dumps({"inputs": [{"name": "input", "datatype": "BYTES", "shape": [1]} | tensor]}).encode()
    reply = shared.http.post(
        INFER, content=header + tail, headers={"inference-header-content-length": str(len(header))}
    )
    assert (reply.is_client_error, reply.headers["content-type"]) == (True, "application/json")
    assert cause in reply.json()["error"]


@pytest.mark.slow
def test_the_example_in_the_docs_runs(shared, tmp_path):
    page = (Path(__file__).parents[3] / "docs/how-to/use-a-triton-client.md").read_text()
    example = page.split("```python\n")[1].split("```")[0]
    example = example.replace("8000", str(shared.port)).replace('"demo"', '"default"')
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/digit.png").write_bytes(EASY)
    run = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout == "[b'predict'] [b'cat']\n", run.stderr
