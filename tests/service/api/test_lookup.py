import random
from dataclasses import replace

import pytest

from service.ledger import decisions, inputs, search
from service.scheduling.clock import to_text
from tests.kit.bundles import EASY, HARD
from tests.kit.decisions import answered_by_model, asking

START = 1_700_000_000_000


def made_up(chance, moment):
    decision = answered_by_model(moment, reference=chance.choice([None, "a", "A", "b"]))
    if purpose := chance.choice([None, "audit", "deferral"]):
        decision = asking(decision, purpose).with_step(-1, expert=chance.choice(["default", "senior"]))
        if label := chance.choice([None, "cat", "Cat", "dog"]):
            decision = decision.answered(label, moment, chance.choice(["one", "two"]))
        decision = replace(decision, audit_probability=0.5)
    return replace(decision, truth=chance.choice([None, "cat", "CAT", "dog"]))


def differ(one, other):
    return None if None in (one, other) else one.lower() != other.lower()


FILTERS = {
    "reference": (["a", "b", "none"], lambda each, value: each.reference == value),
    "since": ([to_text(START + 20)], lambda each, _: each.created_at >= START + 20),
    "until": ([to_text(START + 45)], lambda each, _: each.created_at < START + 45),
    "audited": ([True, False], lambda each, value: bool(each.audit or each.is_deferred_audit) is value),
    "wrong": ([True, False], lambda each, value: differ(each.label, each.truth) is value),
    "disagreed": ([True, False], lambda each, value: differ(each.expert_label, "cat") is value),
    "expert": (["DEFAULT", "senior"], lambda each, value: value.lower() in [c.expert for c in each.consultations]),
    "reviewer": (["one"], lambda each, value: each.reviewer == value),
    "status": (["answered"], lambda each, value: each.status == value),
}


def test_following_next_finds_exactly_the_matches_however_little_a_page_searches(serve, ledger, monkeypatch):
    chance = random.Random(0)
    made = sorted((made_up(chance, START + index // 2) for index in range(120)), key=lambda each: each.id)[::-1]
    with ledger.write() as transaction:
        decisions.insert(transaction, made)
    monkeypatch.setattr(search, "ROWS_SEARCHED", 25)
    server = serve()
    for names in [[name] for name in FILTERS] + [chance.sample(list(FILTERS), 2) for _ in range(25)]:
        query = {name: chance.choice(FILTERS[name][0]) for name in names}
        pages = [server.get("/decisions", limit=12, **query)]
        while pages[-1]["next"]:
            pages.append(server.get("/decisions", limit=12, before=pages[-1]["next"], **query))
        expected = [each.id for each in made if all(FILTERS[name][1](each, query[name]) for name in query)]
        assert [each["id"] for page in pages for each in page["decisions"]] == expected, query


@pytest.mark.databases("sqlite")
def test_what_is_indexed_is_on_the_first_page_however_old(serve, ledger, monkeypatch):
    old = asking(answered_by_model(START, reference="old", truth="dog", audit_probability=1), "audit")
    with ledger.write() as transaction:
        decisions.insert(transaction, [old, *(answered_by_model(START + 1 + each) for each in range(30))])
    monkeypatch.setattr(search, "ROWS_SEARCHED", 5)
    server = serve()
    for query in ({"reference": "old"}, {"wrong": True}, {"audited": True}, {"until": to_text(START + 1)}):
        page = server.get("/decisions", **query)
        assert ([each["id"] for each in page["decisions"]], page["next"]) == ([old.id], None)
    page = server.get("/decisions", expert="default")
    assert (page["decisions"], bool(page["next"])) == ([], True)


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("since=2026-01-01T00:00:00", 422),
        ("since=2026-01-02T00:00:00Z&until=2026-01-01T00:00:00Z", 422),
        ("since=0001-01-01T00:00:00Z&until=9999-12-31T23:59:59-23:00", 200),
    ],
)
def test_times_need_a_zone_and_an_order(shared, query, status):
    assert shared.http.get(f"/decisions?{query}").status_code == status


def test_details_give_the_history_and_say_what_became_of_the_input(serve, ledger):
    server = serve()
    easy, hard = (f"/decisions/{server.predict(each)['id']}" for each in (EASY, HARD))
    skipped = server.post("/reviews/claim", reviewer="one")
    server.http.post(f"/reviews/{skipped['id']}/skip", json={"lease": skipped["lease"]}).raise_for_status()
    case = server.review("dog", "two")
    server.post(f"/reviews/{case['id']}/correct", lease=case["lease"], label="fox")

    details = server.get(f"{hard}/details")
    history = [(each["action"], each["reviewer"], each["label"]) for each in details["history"]]
    assert history == [("skipped", "one", None), ("answered", "two", "dog"), ("corrected", "two", "fox")]
    assert (details["input"], server.http.get(f"{hard}/input").headers["content-type"]) == ("kept", "image/png")
    with ledger.write() as transaction:
        inputs.delete(transaction, case["id"])
    assert [server.get(f"{each}/details")["input"] for each in (easy, hard)] == ["not_kept", "gone"]
    assert [server.http.get(path).status_code for path in (f"{easy}/input", "/decisions/x/details")] == [404, 404]
