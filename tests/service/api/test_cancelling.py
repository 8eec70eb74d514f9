import pytest

from tests.kit.bundles import HARD, publish_team, team_row
from tests.kit.server import eventually
from tests.kit.webhooks import sending_to, verified


def cancel(server, **filters):
    return server.post("/reviews/cancel", **filters)["cancelled"]


def test_matching_cases_end_as_fallbacks_at_no_charge_and_their_callers_hear_of_it(serve, peer):
    server = serve(env=sending_to(peer))
    server.set_policy(price=2)
    first, second = (server.predict(HARD, reference=each)["id"] for each in "ab")
    claim = server.post("/reviews/claim", reviewer="ada")
    assert (cancel(server, all=True, dry_run=True), server.get("/reviews/queue")["open"]) == (2, 2)
    assert (cancel(server, reference="a"), cancel(server, reference="a")) == (1, 0)
    ended = server.get(f"/decisions/{first}")
    assert (ended["label"], ended["answered_by"], ended["reason"]) == ("cat", "fallback", "cancelled")
    assert [(each["status"], each["money"]) for each in ended["consultations"]] == [("cancelled", 0)]
    assert [each["action"] for each in server.get(f"/reviews/{first}/history")] == ["cancelled"]
    event = verified(eventually(lambda: peer.calls)[0])
    assert (event["type"], event["data"]) == ("decision.fallback", ended)
    late = server.http.post(f"/reviews/{first}/answer", json={"lease": claim["lease"], "label": "dog"})
    assert (late.status_code, late.json()["reason"]) == (409, "ended")
    assert (server.get(f"/decisions/{second}")["status"], server.get("/reviews/queue")["open"]) == ("pending", 1)
    assert server.get("/stats")["money"].items() >= {"spent": 0, "committed": 2}.items()


def test_every_filter_must_match_and_none_at_all_is_refused(serve, key):
    admin, server = key("ada", "admin"), serve()
    server.http.headers.update(admin)
    first = server.predict(HARD)
    eventually(lambda: server.predict(HARD, dry_run="true")["created_at"] > first["created_at"])
    later = server.http.post("/predict/batch", files=[("file", HARD)] * 250).json()["results"]
    then = later[0]["created_at"]
    for refused in (
        {},
        {"all": False},
        {"reference": None},
        {"ids": []},
        {"since": then, "until": first["created_at"]},
    ):
        assert server.http.post("/reviews/cancel", json=refused).status_code == 422
    assert cancel(server, until=then, model_version=2) == cancel(server, since=then, ids=[first["id"]]) == 0
    assert cancel(server, ids=[later[0]["id"]], model_version=1) == 1
    assert (cancel(server, since=then), cancel(server, until=then)) == (249, 1)
    assert server.get(f"/reviews/{first['id']}/history")[0]["reviewer"] == "ada"
    assert server.get("/stats")["reviewers"] == []


@pytest.mark.databases("sqlite")
def test_one_teams_cases_pass_to_no_other_team(serve, store):
    publish_team(store, "team")
    server = serve("--model", "team")
    junior, senior = (server.predict(team_row(junior=each, senior=1.9 - each))["id"] for each in (0.99, 0.91))
    assert server.http.post("/reviews/cancel", json={"expert": "nobody"}).status_code == 422
    assert cancel(server, expert="JUNIOR") == 1
    assert [server.get(f"/decisions/{each}")["answered_by"] for each in (junior, senior)] == ["fallback", None]
