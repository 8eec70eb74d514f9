import base64
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.scheduling.clock import MINUTE
from tests.kit.bundles import EASY, HARD, picture, publish


@pytest.mark.process
def test_c0_changes_under_load_on_every_worker_and_outlasts_a_restart(serve):
    server = serve("--workers", 2)
    c0_of_version = {1: 0.1}

    def on_a_new_connection(_):
        return server.predict(HARD, headers={"connection": "close"})

    with ThreadPoolExecutor(8) as pool:
        during = pool.map(on_a_new_connection, range(120))
        for c0 in itertools.islice(itertools.cycle([0.3, 0.7]), 10):
            c0_of_version[server.set_policy(c0=c0)["version"]] = c0
        after = list(pool.map(on_a_new_connection, range(20)))
    for reply in during:
        assert reply["c0"] == c0_of_version[reply["policy_version"]]
        assert reply["decision"] == ("defer" if reply["c0"] < 0.5 else "predict")
    assert {reply["c0"] for reply in after} == {0.7}

    server.stop()
    assert server.start().get("/policy")["c0"] == server.metric("deferral_c0") == 0.7
    assert "c0 is 0.7, from the policy in the database; the bundle's 0.1" in server.log


@pytest.mark.parametrize(
    "body", ['{"c0": NaN}', '{"c0": -1}', '{"c0": 1e999}', '{"c0": null}', '{"c0": true}', '{"c0": "1"}', '{"c00": 1}']
)
def test_a_bad_change_is_named_and_changes_nothing(shared, body):
    reply = shared.http.patch("/policy", content=body)
    assert (reply.status_code, reply.json()["detail"][:2]) == (422, "c0")
    assert shared.get("/policy")["version"] == 1


@pytest.mark.parametrize("body", [b"\xff\x00", b"[" * 50_000, b"", b"[]", b'{"\\ud800": 1}'], ids=range(5))
def test_a_body_that_is_no_json_object_is_a_problem_document(shared, body):
    reply = shared.http.patch("/policy", content=body)
    assert (reply.is_client_error, reply.headers["content-type"]) == (True, "application/problem+json")


def test_curls_default_content_type_is_accepted_and_no_change_makes_no_version(shared):
    reply = shared.http.patch("/policy", content='{"c0": 0.1}', headers={"content-type": "text/plain"})
    assert reply.json()["version"] == 1


def test_a_change_that_names_a_version_is_refused_once_another_is_in_force(serve):
    server = serve()
    assert server.http.patch("/policy?if_version=1", json={"c0": 0.2}).json()["version"] == 2
    stale = server.http.patch("/policy?if_version=1", json={"c0": 0.3})
    assert (stale.status_code, stale.json()["detail"]) == (409, "version 2 of the policy is in force, not 1")
    assert server.http.post("/policy/rollback?if_version=1", json={"version": 1}).status_code == 409
    assert server.get("/policy")["c0"] == 0.2
    assert server.http.post("/policy/rollback?if_version=2", json={"version": 1}).json()["c0"] == 0.1


def test_each_change_is_kept_with_its_author_and_can_be_rolled_back(serve, key):
    server = serve()
    server.http.headers.update(key("operator", "admin"))
    server.set_policy(max_deferral_rate=0.2, price=1.5)
    assert server.set_policy(max_deferral_rate=None)["max_deferral_rate"] is None
    restored = server.post("/policy/rollback", version=2)
    assert (restored["version"], restored["max_deferral_rate"], restored["price"]) == (4, 0.2, 1.5)
    assert [each["changed_by"] for each in server.get("/policy/history")] == [*["operator"] * 3, "bundle default@1"]
    assert server.predict(HARD)["policy_version"] == 4
    assert server.http.post("/policy/rollback", json={"version": 9}).status_code == 404


def test_a_preview_changes_nothing_and_matches_what_the_policy_then_does(serve):
    server, traffic = serve("--expert", "none"), [picture(confidence) for confidence in (0.3, 0.5, 0.7, 0.9)] * 25
    assert server.post("/policy/preview", c0=0.3)["requests"] == 0
    for each in traffic:
        server.predict(each)
    preview = server.post("/policy/preview", c0=0.3, price=2)
    assert (preview["current"]["deferral_rate"], server.get("/policy")["version"]) == (0.75, 1)
    for count, left in [(82, 7), (7, 0)]:
        capped = server.post("/policy/preview", max_consultations={"count": count, "per": "month", "pace": "none"})
        assert (capped["proposed"]["already_used"], capped["proposed"]["consultations"]) == (75, left)

    server.set_policy(c0=0.3, price=2)
    replies = [server.predict(each) for each in traffic]
    assert preview["proposed"].pop("experts") == {"default": {"consultations": 50, "spend": 100}}
    assert preview["proposed"] == pytest.approx(
        {
            "already_used": None,
            "deferral_rate": 0.5,
            "consultations": sum(reply["decision"] == "defer" for reply in replies),
            "spend": server.get("/stats")["money"]["spent"],
            "expected_error": sum(reply["cost"]["expected_error"] for reply in replies) / 100,
            "system_cost": sum(reply["cost"]["expected"] for reply in replies),
        }
    )
    assert pytest.approx({"c0": 0.3, "deferral_rate": 0.5, "expected_error": 0.15}) in preview["curve"]


def test_a_preview_fills_a_queue_that_nobody_works_through_and_not_one_that_is_kept_up_with(clocks, serve):
    server = serve("--max-cases", 5)
    for _ in range(12):
        server.predict(HARD)
        server.review("dog")
        clocks.step(MINUTE)  # A preview keeps the spacing. In real time, one pause would make the rest a burst.
    assert server.post("/policy/preview")["current"]["consultations"] == 12
    server.stop()
    server = serve("--max-cases", 5, "--database", f"sqlite:///{server.folder}/other.db")
    server.set_policy(c0=0.9, price=2)
    server.predict(HARD, c0=0)
    server.post("/predict/batch", inputs=[{"image": base64.b64encode(HARD).decode()}] * 19)
    proposed = server.post("/policy/preview", c0=0.1)["proposed"]
    assert (proposed["deferral_rate"], proposed["consultations"], proposed["spend"]) == (1, 4, 8)
    assert proposed["expected_error"] == pytest.approx((4 * 0.1 + 16 * 0.6) / 20)


@pytest.mark.databases("sqlite")
def test_a_preview_bills_no_audits_once_there_is_no_expert_to_do_them(serve):
    earlier = serve()
    earlier.set_policy(audit_rate=1, price=2)
    earlier.stop()
    server = serve("--expert", "none")
    assert server.predict(EASY)["decision"] == "predict"
    preview = server.post("/policy/preview", price=3)
    assert preview["current"]["spend"] == preview["proposed"]["spend"] == server.get("/stats")["money"]["spent"] == 0


@pytest.mark.databases("sqlite")
def test_a_bundle_with_a_c0_past_the_policys_limit_is_served_at_the_limit(serve, store):
    publish(store, "dear", c0=5000)
    assert serve("--model", "dear").predict(HARD)["c0"] == 1000
