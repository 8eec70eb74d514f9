"""Answers are combined as if from different people, so no reviewer answers two steps of a chain."""

import pytest

from tests.kit.teams import DOUBTFUL, now, steps


def claim(server, reviewer, **which):
    return server.http.post("/reviews/claim", json={"reviewer": reviewer, **which})


def counts(server, reviewer):
    queue = server.get("/reviews/queue", reviewer=reviewer)
    return [queue[name] for name in ("open", "taken", "skipped", "for_others")]


def test_whoever_answered_one_step_gets_the_next_in_no_way(team):
    server = team()
    server.set_policy(max_experts=2, combine=True)
    reply = server.predict(DOUBTFUL)
    route = f"/reviews/{reply['id']}"
    skipped = claim(server, "Zoë_1 %").json()["lease"]
    server.http.post(f"{route}/skip", json={"lease": skipped}).raise_for_status()
    lease = claim(server, "Zoë_1 %", skipped=True).json()["lease"]
    server.post(f"{route}/answer", lease=lease, label="fox")

    for name in ("Zoë_1 %", "ZOE\N{COMBINING DIAERESIS}_1  %"):
        ways = [{}, {"id": reply["id"]}, {"skipped": True}, {"expert": "senior"}]
        assert {claim(server, name, **which).status_code for which in ways} == {204}
        assert counts(server, name) == [0, 0, 0, 1]
    for old in (skipped, lease):
        assert server.http.post(f"{route}/answer", json={"lease": old, "label": "dog"}).json()["reason"] == "answered"
    assert steps(now(server, reply))[1] == ("senior", "pending", None, 5)

    for name in ("Zoë", "Zo__1 %", "%"):
        assert counts(server, name) == [1, 0, 0, 0]
    lease = claim(server, "Zoë").json()["lease"]
    assert (counts(server, "Zoë_1 %"), counts(server, "bob")) == ([0, 0, 0, 1], [1, 1, 0, 0])
    assert server.post(f"{route}/answer", lease=lease, label="dog")["reviewer"] == "Zoë"


@pytest.mark.databases("sqlite")
def test_to_hold_a_step_or_to_give_it_up_is_not_to_answer_it(team):
    server = team()
    server.set_policy(max_experts=2, combine=True)
    route = f"/reviews/{server.predict(DOUBTFUL)['id']}"
    late = claim(server, "ada").json()["lease"]
    server.http.post(f"{route}/release", json={"lease": late}).raise_for_status()
    claim(server, "bob")
    server.post(f"{route}/answer", lease=late, label="fox")
    assert [claim(server, name).status_code for name in ("ada", "bob")] == [204, 200]

    route = f"/reviews/{server.predict(DOUBTFUL)['id']}"
    server.post(f"{route}/unanswerable", lease=claim(server, "ada").json()["lease"])
    assert claim(server, "ada").json()["expert"] == "senior"
