import json
import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from model_store.remote.answers import Quote
from service.policy.budget import Allowance
from service.policy.holds import holds
from service.policy.policy import Cap, ExpertPolicy, Policy, SpendCap
from service.policy.routing import Capacity
from service.scheduling.clock import DAY, SECOND, from_datetime
from tests.kit.bundles import HARD

NOON = from_datetime(datetime(2026, 3, 10, 12, tzinfo=UTC))
POLICY = Policy(c0=0.1)


def overall(cap, used, now=NOON):
    return holds(Capacity(Allowance.at(now, cap, used), {}, {}), POLICY, now)


def test_a_new_cap_says_what_it_allows_so_far_and_when_it_eases():
    cap = Cap(count=1000, per="day")
    assert overall(cap, 475) == []
    (slowed,), (stopped,), (spent,) = (overall(cap, used) for used in (500, 619, 1000))
    assert (slowed.state, slowed.admitted, slowed.eases_at) == ("slowed", 0.25, None)
    assert (spent.state, spent.eases_at) == ("spent", "2026-03-11T00:00:00.000Z")
    # 50 at midnight and 950 through the day make 620 at 14:24.
    assert stopped.explanation.startswith(
        "The cap of 1,000 consultations per day is paced evenly: 525 allowed so far, and 619 used today, counting any"
        " from before the cap was set. It allows one more at 2026-03-10T14:24:00.000Z."
    )
    (never,) = overall(Cap(count=0, per="day"), 0)
    assert (never.state, never.eases_at, never.ends_at) == ("spent", None, None)


def test_a_cap_in_money_is_judged_at_the_price_of_an_expert_who_can_be_asked():
    money = Allowance.at(NOON, SpendCap(amount=100, per="day"), 50)
    capacity = Capacity(None, {}, {}, {None: money, "senior": money}, {"junior": Quote(1, 1), "senior": Quote(5, 5)})
    found = [(each.expert, each.dearest, each.state) for each in holds(capacity, POLICY, NOON)]
    assert found == [(None, "senior", "stopped"), ("senior", None, "stopped")]
    (left,) = holds(capacity, Policy(c0=0.1, experts={"senior": ExpertPolicy(paused=True)}), NOON)
    assert (left.expert, left.dearest, left.state, left.next_needs) == (None, None, "slowed", 1)


def test_each_time_is_the_first_second_at_which_the_rule_lets_up():
    draw, checked = random.Random(0), 0
    for _ in range(300):
        now, each = NOON + draw.randrange(40 * DAY), draw.choice([0.003, 1, 7])
        cap = SpendCap(amount=draw.choice([7, 50, 10**5]), per=draw.choice(["hour", "day", "month"]))
        money = Allowance.at(now, cap, cap.amount * draw.uniform(0, 1.1))
        for hold in holds(Capacity(None, {}, {}, {None: money}, {"one": Quote(each, each)}), POLICY, now):
            for time, held in [(hold.eases_at, lambda a: a.spent), (hold.ends_at, lambda a: a.share < 1)]:
                if time:
                    then, checked = from_datetime(datetime.fromisoformat(time)), checked + 1
                    around = [replace(money.later(at), each=each) for at in (max(now, then - SECOND), then)]
                    assert [held(one) for one in around] == [True, False]
    assert checked > 200


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("expert", [None, "default"])
@pytest.mark.parametrize("cap", [{"max_consultations": {"count": 4}}, {"max_spend": {"amount": 8}}])
def test_the_change_that_a_hold_suggests_lifts_it(serve, cap, expert):
    server = serve()
    server.set_policy(price=2)
    for _ in range(3):
        server.predict(HARD)
    # Pacing allows the last one only as the month ends.
    change = {name: size | {"per": "month"} for name, size in cap.items()}
    change = {"experts": {expert: change}} if expert else change
    assert [each["state"] for each in server.post("/policy/preview", **change)["holds"]] == ["stopped"]
    assert server.get("/stats/now")["holds"] == []
    server.set_policy(**change)
    (hold,) = server.get("/stats/now")["holds"]
    assert (hold["expert"], hold["state"], server.predict(HARD)["reason"]) == (expert, "stopped", "budget_spent")
    server.set_policy(**json.loads(hold["explanation"].partition("PATCH /policy with ")[2]))
    assert (server.get("/stats/now")["holds"], server.predict(HARD)["decision"]) == ([], "defer")
