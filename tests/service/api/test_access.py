import re
import socket

import pytest

from service.api.app import create_api
from service.api.middleware.access import RULES
from tests.kit.bundles import EASY, HARD
from tests.kit.forked import run_module
from tests.kit.server import StartError, eventually

ROLES = {"client", "reviewer", "monitor", "admin"}
# Written out here rather than read from the service, so that loosening a rule takes a change in both places.
WHO_MAY = {
    roles: routes.split(", ")
    for roles, routes in {
        "anyone": "GET /healthz, GET /readyz, GET /, GET /review, GET /static/{name:path}, GET /docs, "
        "GET /openapi.json, GET /v2/health/live, GET /v2/health/ready, GET /v2/models/{name}/ready, "
        "GET /v2/models/{name}/versions/{version}/ready",
        "admin client monitor reviewer": "GET /whoami",
        "admin client monitor": "GET /model, GET /v2, GET /v2/models/{name}, GET /v2/models/{name}/config, "
        "GET /v2/models/{name}/versions/{version}, GET /v2/models/{name}/versions/{version}/config",
        "admin client": "POST /v2/models/{name}/infer, POST /v2/models/{name}/versions/{version}/infer, "
        "POST /predict, POST /predict/batch, GET /decisions/{id}, PUT /decisions/{id}/truth, "
        "POST /decisions/truth",
        "admin reviewer": "GET /reviews/queue, POST /reviews/claim, GET /reviews/{id}/input, POST /reviews/{id}/renew, "
        "POST /reviews/{id}/release, POST /reviews/{id}/skip, POST /reviews/{id}/answer, POST /reviews/{id}/correct, "
        "POST /reviews/{id}/unanswerable, GET /reviews/guide",
        "admin monitor": "GET /policy, GET /policy/history, POST /policy/preview, GET /stats, GET /stats/now, "
        "GET /stats/breakdown, GET /stats/series, GET /stats/shadow, GET /metrics",
        "admin": "GET /decisions/{id}/details, GET /decisions/{id}/input, "
        "POST /reviews/cancel, POST /decisions/erase, "
        "PATCH /policy, POST /policy/rollback, GET /decisions, GET /reviews/{id}/history, PUT /shadow, "
        "DELETE /shadow",
    }.items()
}


def routes_of(router):
    for route in router.routes:
        if included := getattr(route, "original_router", None):
            yield from routes_of(included)
        else:
            yield from (f"{method} {route.path}" for method in route.methods - {"HEAD"})


def keys_command(database, *arguments):
    return run_module("service.keys", *arguments, "--database", database)


def test_every_route_has_a_rule_and_every_role_gets_exactly_its_routes(serve, key):
    allowed = {route: set(roles.split()) for roles, routes in WHO_MAY.items() for route in routes}
    assert set(routes_of(create_api())) == {" ".join(route) for route in RULES} == set(allowed)

    callers = {role: key(role, role) for role in ROLES} | {"nobody": {}, "stranger": {"authorization": "Bearer dfl_x"}}
    server = serve()
    for route, roles in allowed.items():
        method, path = re.sub(r"\{[\w:]+}", "x", route).split()
        for caller, headers in callers.items():
            status = server.http.request(method, path, headers=headers).status_code
            if "anyone" in roles or caller in roles:
                assert status < 500 and status not in (401, 403, 405), (route, caller)  # noqa: PT018
            else:
                assert status == (403 if caller in ROLES else 401), (route, caller)


def test_clients_and_reviewers_reach_only_what_is_theirs(serve, key):
    server = serve()
    shop, bank, first, second = key("shop", "client"), key("bank", "client"), key("A", "reviewer"), key("B", "reviewer")
    retry = {"idempotency-key": "1"}
    ours = server.predict(HARD, shop | retry)["id"]
    assert server.predict(EASY, bank | retry)["id"] != ours
    assert server.http.get(f"/decisions/{ours}", headers=bank).status_code == 404
    assert server.http.get(f"/decisions/{ours}", headers=key("shop", "client")).status_code == 200

    claim = server.http.post("/reviews/claim", json={"reviewer": "someone else"}, headers=first).json()
    assert [server.http.get(claim["input_url"], headers=who).status_code for who in (first, second)] == [200, 404]
    answer = {"lease": claim["lease"], "label": "dog"}
    assert server.http.post(f"/reviews/{ours}/answer", json=answer, headers=second).status_code == 403
    assert server.http.post(f"/reviews/{ours}/answer", json=answer, headers=first).json()["reviewer"] == "A"


@pytest.mark.process
@pytest.mark.databases("sqlite")
def test_the_first_key_closes_a_running_service_and_revoking_it_does_not_reopen_it(serve, database, ledger):
    server = serve()
    assert server.get("/whoami") == {"name": None, "role": "admin", "expert": None}
    secret = keys_command(database, "create", "ops", "--role", "admin").stdout.strip()
    eventually(lambda: server.http.get("/stats").status_code == 401)
    assert server.http.get("/stats", params={"key": secret}).status_code == 401
    server.http.headers["authorization"] = f"bearer {secret}"
    assert server.set_policy(c0=0.2)["changed_by"] == "ops"

    assert keys_command(database, "revoke", "ops").returncode == 0
    eventually(lambda: server.http.get("/stats").status_code == 401)
    listing = keys_command(database, "list").stdout
    with ledger.read() as transaction:
        stored = str(transaction.connection.exec_driver_sql("SELECT * FROM keys").all())
    assert "revoked  ops" in listing
    assert secret not in server.log + listing + stored
    server.stop()
    assert server.start().http.get("/stats").status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1234", "origin": "http://localhost:1234"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "site.example"}, 403),
        ({"host": "127.0.0.1.site.example"}, 403),
        ({"host": "[broken"}, 403),
        ({"origin": "https://site.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
    ],
)
def test_an_open_service_refuses_other_sites_but_not_probes(shared, headers, status):
    assert shared.http.post("/predict", content=EASY, headers=headers).status_code == status
    assert shared.http.get("/healthz", headers=headers).status_code == 200


@pytest.mark.databases("sqlite")
def test_with_no_keys_another_address_needs_no_auth(serve):
    with pytest.raises(StartError, match=r"with no API keys.*--no-auth"):
        serve("--host", "0.0.0.0")
    server = serve("--no-auth")
    assert server.http.get("/stats", headers={"host": "deferral.example"}).status_code == 200
    assert server.http.get("/stats", headers={"origin": "https://site.example"}).status_code == 403


@pytest.mark.databases("sqlite")
def test_a_caller_without_a_key_is_refused_before_its_body_is_read(serve, key):
    key("ops", "admin")
    with socket.create_connection(("127.0.0.1", serve().port), timeout=20) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 401")


@pytest.mark.databases("sqlite")
def test_a_key_for_a_database_that_no_service_uses_does_not_claim_to_close_one(database):
    assert "No service has used this database" in keys_command(database, "create", "ops", "--role", "admin").stderr
