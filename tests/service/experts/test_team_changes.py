"""A team under previews, new policies, promotions and restarts. In `team_row()` the model says cat at 0.6."""

import json
from contextlib import closing

import numpy as np
import pytest

from model_store.store import Store
from service.ledger import Ledger, tables
from tests.kit.bundles import HARD, publish_team, team_row
from tests.kit.server import eventually
from tests.kit.teams import DOUBTFUL, QUEUES, now, review

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.parametrize("change", [{"experts": {"junior": {"c0": 0.15}}}, {"combine": True, "costs": "distance"}])
def test_a_preview_matches_what_the_policy_then_does(team, change):
    draw = np.random.default_rng(0)
    rows = [
        team_row(*draw.dirichlet([1, 1, 1]).tolist(), junior=draw.uniform(0.5, 0.9), senior=0.97) for _ in range(100)
    ]
    server = team()
    server.post("/predict/batch", inputs=rows)
    proposed = server.post("/policy/preview", **change)["proposed"]
    server.set_policy(**change)
    replies = server.post("/predict/batch", inputs=rows)["results"]
    asked = [each["expert"] for reply in replies for each in reply["consultations"]]
    assert {name: each["consultations"] for name, each in proposed["experts"].items()} == {
        name: asked.count(name) for name in QUEUES
    }
    assert proposed["system_cost"] == pytest.approx(sum(reply["cost"]["expected"] for reply in replies))
    server.set_policy(experts={"junior": {"c0": 0.01}})
    chained = server.post("/policy/preview", max_experts=2)
    assert chained["proposed"]["consultations"] > chained["current"]["consultations"]


def test_the_cases_of_a_team_that_is_gone_are_anyones(team, serve, tmp_path):
    server = team()
    waiting = server.predict(DOUBTFUL)
    server.stop()
    (tmp_path / "experts.toml").write_text('[senior]\nkind = "queue"')
    server = serve("--model", "team", "--experts", tmp_path / "experts.toml")
    assert review(server, "senior", "dog")["id"] == waiting["id"]
    assert now(server, waiting)["label"] == "dog"


def test_a_bad_change_names_what_is_at_fault(team):
    server = team()
    for change, cause in [
        ({"costs": {"wolf": {"cat": 2}}}, "'wolf' is not one of the model's classes"),
        ({"costs": {"cat": {"dog": -1}}}, "costs: 'cat' → 'dog' must be a number"),
        ({"experts": {"intern": {"c0": 1}}}, "none named 'intern'; there are junior, senior"),
        ({"experts": {"junior": {"cost": 1}}}, "experts.junior.cost"),
    ]:
        reply = server.http.patch("/policy", json=change)
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), change


def test_a_bundle_with_no_channels_refuses_a_policy_that_needs_them(serve, store):
    server = serve()
    for change in ({"combine": True}, {"costs": "distance"}, {"max_experts": 2}):
        assert "refit" in server.http.patch("/policy", json=change).json()["detail"]
    server.set_policy(experts={"default": {"paused": True}})
    assert server.predict(HARD)["reason"] == "expert_paused"


def test_a_version_that_cannot_follow_the_policy_is_not_promoted_and_if_started_is_unready(serve, store):
    with_channel = publish_team(store, "one", experts=("default",), costs="distance")
    server = serve("--model", "one")
    assert server.get("/policy")["costs"] == "distance"
    Store(store).publish("one", with_channel.model_path, with_channel.manifest.model_copy(update={"experts": ()}))
    Store(store).promote("one", 2)
    eventually(lambda: "need channels" in str(server.get("/model")["warnings"]))
    server.stop()
    row = team_row(default=0.9)
    assert (server.start().http.get("/readyz").status_code, server.http.post("/predict", json=row).status_code) == (
        503,
        503,
    )
    server.set_policy(costs=None)
    assert server.predict(row)["model"]["version"] == 2


def test_a_policy_that_only_a_newer_release_can_follow_makes_the_service_unready(serve, ledger):
    server = serve()
    with ledger.write() as transaction:
        transaction.insert(tables.policies, [(2, 0, "newer", '{"c0": 0.1, "later": 1}')])
    for reply in (server.http.get("/readyz"), server.http.post("/predict", content=HARD)):
        assert (reply.status_code, "sets later" in reply.text) == (503, True)
    assert [each["version"] for each in server.get("/policy/history")] == [1]


def test_a_policy_is_stored_without_what_is_unset_so_that_an_older_release_can_follow_it(serve, ledger):
    serve().set_policy(c0=0.2, experts={"default": {"paused": True}})
    with ledger.read() as transaction:
        *_, stored = transaction.connection.execute(tables.policies.select().order_by("version"))
    assert json.loads(stored.policy) == {"c0": 0.2, "experts": {"default": {"paused": True}}}


def test_a_preview_knows_that_the_callers_own_expert_cannot_follow_a_person(team):
    server = team(senior={"kind": "none"})
    server.post("/predict/batch", inputs=[DOUBTFUL] * 60)
    proposed = server.post("/policy/preview", max_experts=2)["proposed"]
    assert {name: each["consultations"] for name, each in proposed["experts"].items()} == {"junior": 60, "senior": 0}


def test_a_mistake_keeps_its_distance_when_a_promotion_reorders_the_classes(team, store):
    server = team()
    server.set_policy(costs="distance")
    reply = server.predict(team_row(0.98, 0.01, 0.01))
    publish_team(store, "team", classes=("fox", "cat", "dog"))
    Store(store).promote("team", 2)
    eventually(lambda: server.get("/model")["version"] == 2)
    assert server.http.put(f"/decisions/{reply['id']}/truth", json={"label": "fox"}).json()["cost"]["realized"] == 2


def test_a_version_that_another_replica_had_first_is_served_as_soon_as_it_arrives(team, store, database):
    server = team()
    server.predict(DOUBTFUL)
    with closing(Ledger(database)) as ledger, ledger.write() as transaction:
        transaction.connection.exec_driver_sql("UPDATE decisions SET model_version = 2")
    assert server.post("/policy/preview")["requests"] == 0
    publish_team(store, "team")
    Store(store).promote("team", 2)
    eventually(lambda: server.get("/model")["version"] == 2)
    assert server.predict(DOUBTFUL)["model"]["version"] == 2


def test_a_rate_limit_on_a_team_holds_in_a_preview_and_across_a_restart_and_shows_in_the_threshold(team):
    draw = np.random.default_rng(0)
    rows = [team_row(each, (1 - each) / 2, (1 - each) / 2) for each in draw.uniform(0.35, 0.6, 200).tolist()]
    server = team(junior={"c0": 0.9}, senior={"c0": 0.3})
    server.set_policy(c0=0.01, max_deferral_rate=0.3)

    def rate():
        replies = server.post("/predict/batch", inputs=rows)["results"]
        return np.mean([each["decision"] == "defer" for each in replies])

    rates = [rate(), server.post("/policy/preview")["current"]["deferral_rate"]]
    threshold = server.get("/stats/now")["threshold"]
    server.stop()
    server.start()
    assert [*rates, rate()] == pytest.approx([0.3] * 3, abs=0.05)
    assert threshold == pytest.approx(0.01 + 0.99 - (0.35 + 0.3 * 0.25) - 0.3, abs=0.03)


def test_a_restart_does_not_undo_a_rollback_to_before_the_experts_file(team, serve):
    serve("--model", "team").stop()
    server = team()
    rolled_back = server.post("/policy/rollback", version=1)
    server.stop()
    assert server.start().get("/policy") == rolled_back
    assert server.predict(DOUBTFUL)["c0"] == rolled_back["c0"]
