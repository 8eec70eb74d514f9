"""Setting the database's clock reopens no cap, locks no case for long, and loses no answer."""

import re

import pytest

from service.ledger import Transaction, caps, keys
from service.ledger.keys import Quota
from service.scheduling import clock_steps
from service.scheduling.clock import DAY, HOUR, MINUTE, SECOND
from service.scheduling.clock_steps import ClockSteps, FormerClock
from tests.kit.bundles import HARD


def deferred(server, tries):
    return sum(server.predict(HARD)["decision"] == "defer" for _ in range(tries))


@pytest.mark.parametrize("limit", ["count", "money", "key"])
def test_a_cap_holds_through_steps_each_way(clocks, serve, ledger, key, limit):
    if limit == "key":
        with ledger.write() as transaction:
            keys.set_quota(transaction, "shop", Quota(max_consultations=3, per="day"))
        headers = key("shop", "client")
    server, period = serve(), {"per": "day", "pace": "none"}
    if limit == "count":
        server.set_policy(max_consultations={"count": 3, **period})
    elif limit == "money":
        server.set_policy(price=2, max_spend={"amount": 6, **period})
    else:
        server.http.headers.update(headers)
    assert deferred(server, 2) == 2
    clocks.step(400 * DAY)
    assert deferred(server, 3) == 1
    for by in (-400 * DAY, -DAY):
        clocks.step(by)
        assert deferred(server, 2) == 0
    # Not the last step's size: a background transaction that read the clock before a step can report it after.
    steps = re.findall(r"clock has stepped by (\S+) s", server.log)
    assert {400, -400} <= {round(int(seconds) * SECOND / DAY) for seconds in steps}


@pytest.mark.databases("sqlite")
def test_a_step_earns_no_pace_and_a_restart_accepts_it(clocks, serve):
    server = serve()
    server.set_policy(max_consultations={"count": 20, "per": "day"})
    assert deferred(server, 15) == 10  # One at midnight, and half of the other 19 by noon.
    clocks.step(11 * HOUR)
    assert deferred(server, 2) == 0
    clocks.step(DAY - 11 * HOUR)
    assert server.get("/stats/now")["budget"]["used"] == 10
    server.stop()
    assert server.start().get("/stats/now")["budget"]["used"] == 0


@pytest.mark.parametrize(("by", "freed"), [(-DAY, True), (-MINUTE, False), (DAY, True)])
def test_a_step_of_over_a_lease_frees_its_case_and_the_answer_still_counts(clocks, serve, by, freed):
    server = serve()
    case = server.predict(HARD)["id"]
    lease = server.post("/reviews/claim", reviewer="ada")["lease"]
    clocks.step(by)
    assert server.get("/reviews/queue")["taken"] == (0 if freed else 1)
    assert server.http.post("/reviews/claim", json={"reviewer": "bob"}).status_code == (200 if freed else 204)
    assert server.post(f"/reviews/{case}/answer", lease=lease, label="dog")["reviewer"] == "ada"


def test_a_former_clock_counts_only_until_its_period_ends():
    def periods(hours_later):
        former = FormerClock(left_at=12 * HOUR, now=(12 + hours_later) * HOUR)
        return caps.periods(Transaction(None, former.now + 7 * DAY, former_clocks=[former]), "day")

    assert periods(11) == [(7 * DAY, 8 * DAY), (0, DAY)]
    assert periods(12) == [(8 * DAY, 9 * DAY)]


def test_neither_a_wait_nor_a_small_step_is_taken_for_one(monkeypatch):
    steps = ClockSteps()

    def note(now, asked_at, noted_at):
        monkeypatch.setattr(clock_steps, "steady", lambda: noted_at)
        return steps.note(DAY + now, asked_at)

    assert note(0, 0, 0) == note(0, 0, HOUR) == note(2 * HOUR, HOUR, 2 * HOUR) == []  # Frozen after, then before.
    assert note(3 * HOUR, 3 * HOUR, 3 * HOUR) == note(4 * HOUR + 4000, 4 * HOUR, 4 * HOUR) == []
    assert note(DAY, 5 * HOUR, 5 * HOUR) == [(DAY + 5 * HOUR + 4000,) * 2]
