"""A cap in money, and the bill, against a provider that keeps a bill of its own."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from tests.kit.bundles import HARD, publish_team, team_row
from tests.kit.chat import Provider, failure
from tests.kit.server import StartError, eventually

pytestmark = pytest.mark.databases("sqlite")

SHORT, LONG = {"text": "one two three four five"}, {"text": "many words " * 2000}


def cap(amount):
    return {"max_spend": {"amount": amount, "per": "month", "pace": "none"}}


def batch(server, inputs):
    return server.post("/predict/batch", inputs=inputs)["results"]


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.databases("sqlite", "postgresql")
def test_long_texts_at_once_do_not_pass_a_cap_that_short_ones_came_before(text_llm, peer, own):
    peer.respond = provider = Provider(2, 10, bytes_a_token=1, output_tokens=10**6, seconds=0.05)
    server = text_llm()
    server.set_policy(**{"experts": {"gpt": cap(1)}} if own else cap(1))
    batch(server, [SHORT] * 20)
    with ThreadPoolExecutor(8) as pool:
        replies = [each for part in pool.map(lambda _: batch(server, [LONG] * 25), range(8)) for each in part]
    assert {each["reason"] for each in replies} == {"gain_above_threshold", "budget_spent"}
    assert 0.9 < provider.bill <= 1
    assert server.get("/stats")["money"]["spent"] == pytest.approx(provider.bill)


def test_most_of_a_large_cap_can_be_used_though_each_call_reserves_far_more_than_it_costs(text_llm, peer):
    peer.respond = provider = Provider(2, 10)
    server = text_llm()
    server.set_policy(**cap(1))
    while any(each["answered_by"] == "expert" for each in batch(server, [LONG] * 20)):
        pass
    assert 0.9 < provider.bill <= 1
    assert server.get("/stats/now")["spend_budget"]["used"] == pytest.approx(provider.bill)


def test_pacing_goes_by_what_a_batch_should_cost_and_not_by_its_worst_case(text_llm, peer, monkeypatch):
    monkeypatch.setattr("service.policy.budget.Allowance.allowed", property(lambda self: self.cap.amount / 20))
    peer.respond = Provider(2, 10)
    server = text_llm()
    server.set_policy(max_spend={"amount": 5, "per": "month"})
    assert {each["answered_by"] for each in batch(server, [SHORT] * 100)} == {"expert"}
    reply = server.http.patch("/policy", json=cap(0.01))
    assert (reply.status_code, "no room for one call" in reply.json()["detail"]) == (422, True)


@pytest.mark.databases("sqlite", "postgresql")
def test_a_call_that_waited_is_checked_against_the_cap_as_it_is_at_its_turn(text_llm, peer):
    lowered, provider = threading.Event(), Provider(2, 10, output_tokens=2000)
    peer.respond = lambda call: (lowered.wait(30), provider(call))[1]
    server = text_llm(concurrency=1)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(batch, server, [SHORT] * 12)
        eventually(lambda: peer.calls)
        server.set_policy(**cap(0.1))
        lowered.set()
    endings = [(each["reason"], each["consultations"][0]["status"]) for each in waiting.result()]
    assert sorted(endings) == [("budget_spent", "withheld")] * 8 + [("gain_above_threshold", "answered")] * 4
    assert server.get("/stats")["money"] == {"consultations": 4, "spent": pytest.approx(provider.bill), "committed": 0}
    assert provider.bill <= 0.1


def test_a_later_step_of_a_chain_is_checked_at_the_cost_of_its_own_prompt(serve, store, peer, tmp_path):
    publish_team(store, "team")
    provider = Provider(100, 0, bytes_a_token=1)
    peer.respond = lambda call: failure(400, "no") if call.path == "/junior" else provider(call)
    (tmp_path / "experts.toml").write_text(
        f'[junior]\nkind = "url"\nurl = "{peer.url}/junior"\nc0 = 0\n[senior]\nkind = "llm"\nurl = "{peer.url}"\n'
        'model = "m"\nc0 = 0.2\nprice_per_million = { input = 100, output = 0 }'
    )
    server = serve("--model", "team", "--experts", tmp_path / "experts.toml")
    server.set_policy(**cap(1))
    long, short = (server.predict(team_row() | {"context": {"note": "x" * length}}) for length in (15_000, 10))
    assert [[step["status"] for step in each["consultations"]] for each in (long, short)] == [
        ["failed", "withheld"],
        ["failed", "answered"],
    ]
    assert provider.bill <= 1


def test_a_call_that_timed_out_is_billed_at_its_estimate_and_holds_its_worst_case_of_the_cap(text_llm, peer):
    peer.respond = provider = Provider(2, 10)
    server = text_llm(timeout_seconds=1)
    server.set_policy(**cap(1))
    server.predict(LONG)
    provider.seconds = 2
    assert {each["reason"] for each in batch(server, [LONG] * 3)} == {"expert_failed"}
    its = server.get("/stats")["experts"]["gpt"]
    assert (its["consultations"], its["unconfirmed_calls"], len(peer.calls)) == (4, 3, 4)
    assert (its["spent"], its["unconfirmed_spent"]) == pytest.approx((provider.bill, 0.75 * provider.bill))
    assert server.get("/stats/now")["spend_budget"]["used"] > 3 * (2 * len(LONG["text"]) + 10 * 2048) / 1e6


@pytest.mark.process
@pytest.mark.databases("postgresql")
def test_a_call_whose_worker_was_killed_is_billed_and_one_that_was_never_sent_is_not(text_llm, peer, database):
    peer.respond = Provider(2, 10, seconds=5)
    server = text_llm(concurrency=2)
    with ThreadPoolExecutor() as pool:
        lost = pool.submit(batch, server, [SHORT] * 5)
        eventually(lambda: len(peer.calls) == 2)
        server.kill()
        assert isinstance(lost.exception(), httpx.HTTPError)
    with psycopg.connect(database) as connection:
        connection.execute("UPDATE decisions SET deadline = 1")
    server.start()
    eventually(lambda: server.get("/stats")["pending"] == 0)
    its = server.get("/stats")["experts"]["gpt"]
    assert (its["failed"], its["consultations"], its["unconfirmed_calls"], its["spent"] > 0) == (5, 2, 2, True)


def test_a_cap_over_a_language_model_with_no_price_is_refused_however_it_comes(text_llm):
    server = text_llm()
    server.set_policy(**cap(1))
    server.stop()
    with pytest.raises(StartError, match="max_spend: it can't hold, since gpt has no price"):
        text_llm(prices="")
    server = text_llm(prices="price_per_million = { input = 0, output = 0 }")
    server.set_policy(c0=0.2)
    server.set_policy(max_spend=None)
    server.stop()
    server = text_llm(prices="")
    for method, route, body in [
        ("PATCH", "/policy", cap(1)),
        ("PATCH", "/policy", {"experts": {"gpt": cap(1)}}),
        ("POST", "/policy/preview", cap(1)),
        ("POST", "/policy/rollback", {"version": 2}),
    ]:
        reply = server.http.request(method, route, json=body)
        assert (reply.status_code, "price_per_million" in reply.json()["detail"]) == (422, True)
    server.set_policy(price=0.01, **cap(1))
    assert server.http.patch("/policy", json={"price": None}).status_code == 422


def test_a_cap_over_people_with_no_price_is_refused(serve):
    server = serve()
    for body in (cap(1), {"experts": {"default": cap(1)}}):
        assert "would never be reached" in server.http.patch("/policy", json=body).json()["detail"]
    server.set_policy(price=1, **cap(1))
    assert [server.predict(HARD)["reason"] for _ in range(2)] == ["gain_above_threshold", "budget_spent"]
