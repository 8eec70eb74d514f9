"""Who is asked and who is billed, through the service. In `team_row()` the model says cat at 0.6."""

from contextlib import closing

import pytest

from service.api.callers import create_key
from service.export.__main__ import main as export
from service.ledger import Ledger
from tests.kit.bundles import HARD, team_row
from tests.kit.teams import DOUBTFUL, ONE, SENIORS, at, bills, now, review, steps

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.databases("sqlite", "postgresql")
def test_each_input_goes_to_the_team_that_gains_most_beyond_its_c0_and_is_billed_to_it(team):
    server = team()
    first, second, easy = (server.predict(each) for each in (DOUBTFUL, SENIORS, team_row(0.98, 0.01, 0.01)))
    assert first["gains"] == pytest.approx({"junior": 0.25, "senior": 0.39}, abs=1e-6)
    assert (first["expert"], first["c0"], first["gain"]) == (
        {"kind": "queue", "name": "junior"},
        0.05,
        first["gains"]["junior"],
    )
    assert (second["expert"]["name"], second["threshold"], easy["consultations"]) == ("senior", 0.2, [])
    assert server.predict(DOUBTFUL, c0=0.01, dry_run=True)["expert"]["name"] == "senior"

    assert [server.get("/reviews/queue", **given)["open"] for given in ({}, {"expert": "Senior"})] == [2, 1]
    assert review(server, "senior", "dog")["id"] == second["id"]
    assert server.http.post("/reviews/claim", json={"reviewer": "a", "expert": "senior"}).status_code == 204
    assert "junior, senior" in server.http.post("/reviews/claim", json={"reviewer": "a", "expert": "x"}).text
    assert steps(now(server, second)) == [("senior", "answered", "dog", 5)]
    assert (bills(server), server.get("/stats")["experts"]["junior"]["committed"]) == ({"junior": 0, "senior": 5}, 1)
    server.http.put(f"/decisions/{second['id']}/truth", json={"label": "dog"})
    assert server.metric("deferral_expert_money_total", expert="senior") == 5
    assert server.metric("deferral_expert_queue_pending", expert="junior") == 1
    assert server.metric("deferral_expert_accuracy", expert="senior", bound="value") == 1


def test_a_key_keeps_a_reviewer_to_its_team(team, database):
    server = team()
    _, second = server.predict(DOUBTFUL), server.predict(SENIORS)
    with closing(Ledger(database)) as ledger, ledger.write() as transaction:
        server.http.headers["authorization"] = f"Bearer {create_key(transaction, 'a', 'reviewer', 'senior')}"
    assert (server.get("/whoami")["expert"], server.get("/reviews/queue")["experts"]) == ("senior", ["senior"])
    assert server.http.post("/reviews/claim", json={"expert": "junior"}).status_code == 403
    assert (server.post("/reviews/claim")["id"], server.http.post("/reviews/claim").status_code) == (second["id"], 204)


def test_costs_change_the_label_the_gain_and_the_realized_cost_with_no_refit(team):
    server, sure = team(), team_row(0.8, 0.19, 0.01, junior=0.5, senior=0.6)
    before = server.predict(sure)
    assert (before["decision"], before["label"]) == ("predict", "cat")
    preview = server.post("/policy/preview", costs={"dog": {"cat": 10}})
    server.set_policy(costs={"Dog": {"cat": 10}})
    after = server.predict(sure)
    assert (after["label"], after["model"]["confidence"]) == ("dog", pytest.approx(0.19))
    assert after["cost"]["expected"] == pytest.approx(0.81) == preview["proposed"]["system_cost"] / 100

    server.set_policy(c0=9, experts=None)
    missed = server.predict(team_row(0.95, 0.04, 0.01))
    server.post("/policy/rollback", version=1)
    told = [
        server.http.put(f"/decisions/{each['id']}/truth", json={"label": "dog"}).json()
        for each in (before, after, missed)
    ]
    assert [each["cost"]["realized"] for each in told] == [1, 0, 10]
    assert server.get("/stats")["system_cost"]["realized"]["value"] == pytest.approx(1100 / 3)


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        ({"paused": True}, {}, "expert_paused"),
        ({"max_consultations": ONE}, {}, "budget_spent"),
        ({}, {"max_cases": 1}, "queue_full"),
    ],
)
def test_the_next_best_is_asked_when_an_expert_is_paused_spent_or_full(team, change, options, reason):
    server = team(junior=options)
    assert server.predict(DOUBTFUL)["expert"]["name"] == "junior"
    assert server.set_policy(experts={"junior": change})["experts"]["junior"]["c0"] == 0.05
    assert server.predict(DOUBTFUL)["expert"]["name"] == "senior"
    alone = server.predict(team_row(junior=0.85, senior=0.7))
    assert (alone["label"], alone["reason"], alone["consultations"], alone["cost"]["consultation"]) == (
        "cat",
        reason,
        [],
        0,
    )


@pytest.mark.databases("sqlite", "postgresql")
def test_a_hand_over_after_a_failure_is_billed_to_whoever_answered(team, peer):
    peer.respond = lambda call: (500, {})
    server = team(junior=at(peer))
    server.set_policy(max_consultations=ONE)
    reply = server.predict(DOUBTFUL)
    assert steps(reply) == [("junior", "failed", None, 0), ("senior", "pending", None, 5)]
    review(server, "senior", "dog")
    assert (now(server, reply)["cost"]["consultation"], bills(server)) == (0.2, {"junior": 0, "senior": 5})
    assert server.metric("deferral_consultations_total", expert="junior", outcome="failed") == 1


def test_people_who_stand_in_for_the_one_expert_have_a_bill_of_their_own(serve, peer, database, tmp_path):
    peer.respond = lambda call: (500, {})
    server = serve("--expert", peer.url, "--on-expert-failure", "queue")
    server.set_policy(price=0.01, experts={"queue": {"price": 2}})
    server.predict(HARD)
    server.review("dog")
    assert bills(server) == {"default": 0, "queue": 2}
    export(["cases", str(tmp_path / "cases.csv"), "--database", database])
    header, row = (line.split(",") for line in (tmp_path / "cases.csv").read_text("utf-8-sig").splitlines())
    assert (row[header.index("expert")], row[header.index("expert:queue")]) == ("", "dog")


def test_audits_are_shared_among_the_experts_that_can_take_them(team):
    server = team()
    server.set_policy(audit_rate=1)
    replies = server.post("/predict/batch", inputs=[team_row(0.98, 0.01, 0.01)] * 60)["results"]
    assert {len(each["consultations"]) for each in replies} == {0}
    waiting = [each["pending"] for each in server.get("/stats")["experts"].values()]
    assert (sum(waiting), min(waiting) > 5) == (60, True)


def test_a_team_that_stands_in_is_expected_to_err_at_its_own_rate(team, peer):
    peer.respond = lambda call: (500, {})
    server = team("--on-expert-failure", "queue", senior=at(peer))
    reply = server.predict(team_row(junior=0.5, senior=0.99))
    assert (steps(reply)[1][:2], reply["cost"]["expected_error"]) == (("junior", "pending"), pytest.approx(0.5))


def test_a_mistake_that_costs_next_to_nothing_can_be_added_up(team):
    server = team()
    server.set_policy(costs={"dog": {"cat": 5e-9}})
    reply = server.predict(team_row(0.98, 0.01, 0.01))
    server.http.put(f"/decisions/{reply['id']}/truth", json={"label": "dog"})
    assert server.get("/stats")["system_cost"]["realized"]["value"] == pytest.approx(0, abs=1e-5)
