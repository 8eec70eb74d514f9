"""JSON nested as deeply as a parser lets through is the caller's mistake, in whichever field it comes."""

import json
import re

import pytest

from service.api.app import create_api
from service.api.predict.routes import PredictOptions
from tests.kit.bundles import HARD, ROW, publish, publish_scores, publish_text, row

pytestmark = pytest.mark.databases("sqlite")
OPENAPI = create_api().openapi()
HERE = "the nested value"
# Past the limits of pydantic and orjson's writer; just inside those of Python's parser and of orjson's; past them all.
NESTED = [
    start * depth + "1" + end * depth for depth in (300, 930, 1015, 5000) for start, end in ("[]", ('{"a":', "}"))
]


def bodies(schema):
    """For each place in the schema, a document that has HERE there."""
    if "$ref" in schema:
        schema = OPENAPI["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    yield HERE
    for choice in schema.get("anyOf", ()):
        yield from bodies(choice)
    if "items" in schema:
        yield from ([each] for each in bodies(schema["items"]))
    if isinstance(values := schema.get("additionalProperties"), dict):
        yield from ({"cat": each} for each in bodies(values))
    for name, field in schema.get("properties", {}).items():
        yield from ({name: each} for each in bodies(field))


def failures(server, method, url, documents):
    return [
        (url, text)
        for text in dict.fromkeys(map(json.dumps, documents))
        if any(
            server.http.request(method, url, content=text.replace(f'"{HERE}"', nested)).is_server_error
            for nested in NESTED
        )
    ]


@pytest.mark.slow
def test_no_field_of_any_route_fails_on_it(shared):
    case, failed = shared.predict(HARD)["id"], []
    for path, operations in OPENAPI["paths"].items():
        url = re.sub(r"{\w+}", "1", path.replace("{name}", "default").replace("{id}", case))
        for method, operation in operations.items():
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                failed += failures(shared, method, url, bodies(body["schema"]))
    assert failed == []


@pytest.mark.parametrize("kind", ["rows", "scores", "texts"])
def test_no_part_of_an_input_or_of_a_tensor_fails_on_it(serve, store, kind):
    publish(store, "rows", spec=ROW), publish_scores(store, "scores"), publish_text(store, "texts")
    server, scores = serve("--model", kind), {"cat": 0.5, "dog": 0.3, "fox": 0.2}
    good, *bad = {
        "rows": [row(), row(confidence=HERE), {"features": {"other": HERE}}],
        "scores": [{"scores": scores}, {"scores": scores | {"cat": HERE}}, {"scores": scores, "features": {"a": HERE}}],
        "texts": [{"text": "a"}, {"text": HERE}],
    }[kind]
    bad += [good | {"reference": HERE}, good | {"context": {"a": HERE}}]
    assert failures(server, "POST", "/predict", bad) == []
    assert failures(server, "POST", "/predict/batch", [{"inputs": bad}]) == []

    infer, tensor = f"/v2/models/{kind}/infer", {"name": "input", "datatype": "BYTES", "shape": [1]}
    for nested in NESTED:
        elements = [json.dumps(each).replace(f'"{HERE}"', nested) for each in bad]
        sent = {"inputs": [tensor | {"shape": [len(bad)], "data": elements}], "parameters": {"context": "{}"}}
        assert not server.http.post(infer, json=sent).is_server_error
        sent["parameters"]["context"] = nested
        assert server.http.post(infer, json=sent).is_client_error
    tensor["data"] = [json.dumps(good)]
    names = [*PredictOptions.model_fields, "context", "binary_data_output", "other"]
    requests = [
        *({"inputs": [tensor], "parameters": {name: HERE}} for name in names),
        *({"inputs": [tensor | {name: HERE}]} for name in tensor),
        {"inputs": [tensor | {"parameters": {"binary_data_size": HERE}}]},
        {"inputs": [tensor], "outputs": [{"name": "id", "parameters": {"binary_data": HERE}}]},
    ]
    assert failures(server, "POST", infer, requests) == []
