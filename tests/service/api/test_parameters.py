"""A write does nothing unless all that its sender asked for is understood."""

import base64
import re

import pytest

from service.api.app import create_api
from tests.kit.bundles import EASY, HARD

WRITES = [
    (method.upper(), path, operation)
    for path, operations in create_api().openapi()["paths"].items()
    for method, operation in operations.items()
    if method != "get"
]
INFER = "/v2/models/default/infer"
IMAGE = base64.b64encode(HARD).decode()
TENSOR = {"name": "input", "datatype": "BYTES", "shape": [1], "data": [IMAGE]}


def first(reply):
    return reply.json().get("results", [reply.json()])[0]


def refusal(server, method, url, **request):
    """Its cause. Nothing has been decided, cancelled or changed."""

    def state():
        return server.get("/stats")["requests"], server.get("/reviews/queue")["open"], server.get("/policy")["version"]

    before, reply = state(), server.http.request(method, url, **request)
    assert (reply.status_code, state()) == (422, before), reply.text
    return reply.json()["detail"]


def test_every_route_that_writes_refuses_a_parameter_that_is_unknown_or_given_twice(shared):
    assert len(WRITES) >= 19
    for method, path, operation in WRITES:
        url = re.sub(r"{\w+}", "1", path.replace("{name}", "default"))
        known = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
        said = refusal(shared, method, f"{url}?dryrun=true", content=HARD)
        assert said.startswith(f"unknown parameter `dryrun`: the query of {method} {path} takes {', '.join(known)}")
        for name in known:
            assert f"`{name}` is given twice" in refusal(shared, method, f"{url}?{name}=1&{name}=0", content=HARD)
        assert refusal(shared, method, url, json={"dryrun": True})


@pytest.mark.parametrize(
    ("method", "url", "body", "cause"),
    [
        ("POST", "/reviews/cancel?dry_run=true", {"all": True}, "takes none; `dry_run` belongs in the body"),
        ("POST", "/reviews/cancel?dryRun", {"all": True}, "`dry_run` belongs in the body"),
        ("PATCH", "/policy?dry_run=true", {"c0": 0.4}, "unknown parameter `dry_run`"),
        ("PATCH", "/policy?if-version=9", {"c0": 0.4}, "`if-version`: the query of PATCH /policy takes if_version"),
        ("POST", "/predict?a%0D%0Ab=1", {"image": IMAGE}, "`a%0D%0Ab`"),
        ("POST", "/predict?reference=a", {"image": IMAGE, "reference": "b"}, "`reference` is given twice"),
        ("POST", INFER, {"inputs": [TENSOR], "parameters": {"dryrun": True}}, "`dryrun`: beside its inputs"),
        ("POST", INFER, {"inputs": [TENSOR], "dry_run": True}, "dry_run: Extra"),
        ("POST", INFER, {"inputs": [TENSOR | {"parameters": {"dry_run": True}}]}, "`dry_run`: an input takes"),
        ("POST", INFER, {"inputs": [TENSOR], "outputs": [{"name": "id", "parameters": {"top": 1}}]}, "an output"),
        ("POST", f"{INFER}?c0=0.2", {"inputs": [TENSOR], "parameters": {"c0": 0.3}}, "`c0` is given twice"),
        ("POST", f"{INFER}?reference=a", {"inputs": [TENSOR], "parameters": {"reference": "b"}}, "given twice"),
    ],
)
def test_a_request_that_would_otherwise_work_is_told_what_is_wrong(shared, method, url, body, cause):
    shared.predict(HARD)
    assert cause in refusal(shared, method, url, json=body)


@pytest.mark.parametrize("route", ["/predict", "/predict/batch"])
def test_a_forms_fields_are_options_like_the_querys(shared, route):
    def send(query="", **fields):
        return first(shared.http.post(route + query, files={"file": HARD}, data=fields))

    def refused(query="", **fields):
        return refusal(shared, "POST", route + query, files={"file": HARD}, data=fields)

    assert (send(c0="0.9")["c0"], send("?c0=0.9&c0=0.9", c0="0.90")["c0"], send(c0="")["c0"]) == (0.9, 0.9, 0.1)
    assert send(dry_run="true")["dry_run"]
    assert refused(dryrun="true").endswith("the body takes c0, dry_run, reference, top, context")
    for twice in (refused("?c0=0.8", c0="0.9"), refused(dry_run=["1", "0"]), refused("?reference=a", reference="b")):
        assert "is given twice" in twice
    assert {refused(c0=bad)[:3] for bad in ("-1", "nan", "0,9")} == {"c0:"}


def test_what_the_protocols_own_clients_add_is_accepted(shared):
    tritons = {"priority": 1, "timeout": 5, "sequence_id": 7, "sequence_start": True, "sequence_end": False}
    mlservers = {"parameters": {"content_type": "base64", "headers": None}}
    kserves = {"id": "1", "model_name": "default"}
    outputs = [{"name": "decision", "parameters": {"classification": 0}}]
    reply = shared.post(INFER, inputs=[TENSOR | mlservers], parameters=tritons, outputs=outputs, **kserves)
    assert reply["outputs"][0]["data"] == ["defer"]


def test_a_read_passes_over_what_it_does_not_know(shared):
    assert shared.http.get("/healthz?cache_buster=1").status_code == 200


@pytest.mark.parametrize("expert", ["queue", "url"])
def test_a_dry_run_decides_and_leaves_no_trace(serve, peer, expert):
    peer.respond = lambda call: (200, {"label": "dog"})
    server = serve("--expert", peer.url if expert == "url" else expert)
    server.set_policy(audit_rate=1, price=1, max_consultations={"count": 1, "per": "month", "pace": "none"})
    easy, *hard = (server.predict(each, {"idempotency-key": "k"}, dry_run=True) for each in (EASY, HARD, HARD))
    assert (easy["label"], easy["dry_run"]) == ("cat", True)
    assert {(each["decision"], each["status"], each["dry_run"]) for each in hard} == {("defer", "unanswered", True)}
    assert server.http.get(f"/decisions/{easy['id']}").status_code == 404
    assert (server.get("/stats")["requests"], server.get("/reviews/queue")["open"], peer.calls) == (0, 0, [])

    real = server.predict(HARD, {"idempotency-key": "k"})
    assert (real["decision"], "dry_run" in real) == ("defer", False)
    assert server.predict(HARD, dry_run=True)["reason"] == "budget_spent"
    assert server.http.post("/predict?dry_run=maybe", content=HARD).status_code == 422


def test_a_fields_name_that_is_not_unicode_is_refused_like_any_other(shared):
    for body in (rb'{"\ud800": 1}', rb'{"experts": {"\ud800": {"c0": "x"}}}'):
        assert refusal(shared, "PATCH", "/policy", content=body)
