"""Each expert's c0 as its price divided by what a mistake is worth."""

import pytest

import deferral
from model_store.errors import DeferralError
from model_store.store import Store
from service.offline import OfflineDecider, OfflineModel, policy_for
from tests.kit.bundles import HARD
from tests.kit.chat import completion
from tests.kit.server import eventually
from tests.kit.teams import DOUBTFUL, now, review

pytestmark = pytest.mark.databases("sqlite")

TEXT = {"text": "one two three four five"}


def c0s(server):
    return {name: each["c0"] for name, each in server.get("/stats/now")["experts"].items()}


def refusal(server, **change):
    replies = [server.http.post("/policy/preview", json=change), server.http.patch("/policy", json=change)]
    assert [each.status_code for each in replies] == [422, 422]
    return replies[1].json()["detail"]


def billing(peer, tokens, cached=0):
    usage = {"prompt_tokens": tokens, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": cached}}
    peer.respond = lambda _: completion('{"label": "dog"}', usage)


def test_prices_decide_in_place_of_each_experts_own_c0_through_a_chain_and_on_the_bill(team):
    server = team()
    server.set_policy(mistake_value=100, max_experts=2)
    assert c0s(server) == {"junior": 0.01, "senior": 0.05}
    assert server.get("/stats/now")["threshold"] == server.metric("deferral_c0") == 0.01
    server.set_policy(experts={"senior": {"price": 15}})
    decision = server.predict(DOUBTFUL)
    review(server, "junior", "dog")
    assert [(each["expert"], each["c0"]) for each in now(server, decision)["consultations"]] == [
        ("junior", 0.01),
        ("senior", 0.15),
    ]
    assert server.predict(DOUBTFUL, c0=0.9)["decision"] == "predict"

    server.set_policy(mistake_value=None)
    assert c0s(server) == {"junior": 0.05, "senior": 0.2}
    server.post("/policy/rollback", version=3)
    assert c0s(server) == {"junior": 0.01, "senior": 0.15}


def test_a_preview_and_offline_scoring_go_by_the_same_c0s(team, store):
    server = team()
    server.predict(DOUBTFUL)
    preview = server.post("/policy/preview", mistake_value=2)
    assert (preview["current"]["deferral_rate"], preview["proposed"]["deferral_rate"]) == (1, 0)

    server.set_policy(mistake_value=100)
    served, model = server.predict(DOUBTFUL), deferral.load("team", store=store)
    for given, c0 in [({}, served["c0"]), ({"c0": 0.3}, 0.3)]:
        (offline,) = model.decide([DOUBTFUL["features"]], policy=server.get("/policy"), **given)
        assert offline.c0 == c0
    with pytest.warns(UserWarning, match="so c0 decides here"):
        model.decide([DOUBTFUL["features"]], policy={"goal": {"agreement": 0.9}})
    bundle = Store(store).open("team")
    with pytest.raises(DeferralError, match="'junior' has no price"):
        OfflineDecider(OfflineModel(bundle, "cpu"), policy_for(bundle, {"mistake_value": 20}))


def test_what_cannot_work_is_refused(serve):
    server = serve()
    assert "'default' has no price" in refusal(server, mistake_value=20)
    assert "over 1000 mistakes" in refusal(server, mistake_value=0.001, price=2)
    assert "greater than 0" in refusal(server, mistake_value=0, price=2)
    assert "call_costs" in refusal(server, call_costs={})
    server.set_policy(mistake_value=8, price=2)
    assert server.predict(HARD)["c0"] == 0.25
    assert "has no price" in refusal(server, price=None)
    assert refusal(server, c0=0.3).startswith("c0: it would have no effect")
    assert refusal(server, experts={"default": {"c0": 0.3}}).startswith("experts.default.c0: it would have no effect")
    server.set_policy(experts={"default": {"price": 0}})
    assert c0s(server) == {"default": 0}
    server.set_policy(mistake_value=None, c0=0.3)
    assert c0s(server) == {"default": 0.3}


def test_an_expert_that_joins_with_no_price_is_not_taken_to_be_free(text_llm, serve, caplog):
    server = text_llm()
    server.set_policy(mistake_value=1)
    server.stop()
    server = serve("--model", "text")
    assert c0s(server) == {"default": server.get("/policy")["c0"]} != {"default": 0}
    assert "default has no price to divide by mistake_value" in caplog.text
    server.set_policy(audit_rate=0.1)


def test_a_language_model_needs_prices_which_may_be_zero(text_llm):
    server = text_llm(prices="")
    assert "price_per_million" in refusal(server, mistake_value=1)
    server.stop()
    server = text_llm(prices="price_per_million = { input = 0, output = 0 }")
    server.set_policy(mistake_value=1)
    assert c0s(server) == {"gpt": 0}


@pytest.mark.databases("sqlite", "postgresql")
def test_a_language_models_c0_follows_its_bills_through_a_restart_and_a_cut_in_prices(text_llm, peer, monkeypatch):
    monkeypatch.setattr("service.experts.call_costs.REFRESH_SECONDS", 0.05)
    monkeypatch.setattr("service.ledger.policies._RECENT_CALLS", 3)
    prices = "price_per_million = { input = 2, output = 10, cached_input = 1 }"
    server = text_llm(prices=prices)
    server.set_policy(mistake_value=0.5, price=0.001)
    assert 0.002 < c0s(server)["gpt"] < 0.005  # A guess from the prompt's length.

    for tokens, cached, c0 in [(2000, 0, 0.01), (6000, 3000, 0.02)]:
        billing(peer, tokens, cached)
        server.post("/predict/batch", inputs=[TEXT] * 3)
        eventually(lambda c0=c0: c0s(server) == {"gpt": pytest.approx(c0)})
    policy = server.get("/policy")
    assert (policy["version"], policy["call_costs"]) == (2, {"gpt": 0.009})
    server.stop()

    server = text_llm(prices=prices)
    assert server.predict(TEXT)["consultations"][0]["c0"] == pytest.approx(0.02)
    server.set_policy(mistake_value=0.005)
    assert server.predict(TEXT)["decision"] == "predict"
    server.stop()

    server = text_llm(prices="price_per_million = { input = 0.01, output = 0.01 }")
    eventually(lambda: c0s(server) == {"gpt": pytest.approx(0.212)})
    assert server.post("/policy/rollback", version=2)["call_costs"] == {"gpt": 0.00006}
    server.set_policy(mistake_value=None)
    assert server.get("/policy")["call_costs"] == {}
