import pytest

from tests.kit.bundles import EASY, HARD


def send(server, *truths, headers=None):
    reply = server.http.post("/decisions/truth", json={"truths": truths}, headers=headers).raise_for_status()
    return [each["ids"] if "ids" in each else each["status"] for each in reply.json()["results"]]


def truths(server, *ids):
    return [server.get(f"/decisions/{each}")["truth"] for each in ids]


def test_each_entry_finds_its_decisions_or_fails_alone_and_a_repeat_counts_once(serve):
    server = serve()
    a, twin, b, c = (server.predict(EASY, reference=each)["id"] for each in ("a", "a", "12", "c"))
    entries = [
        {"reference": "a", "label": "CAT"},
        {"reference": "A", "label": "cat"},
        {"reference": 12, "label": "dog"},
        {"reference": "c", "label": "owl"},
        {"id": "nothing", "label": "cat"},
        {"id": c, "label": "cat", "final_label": "dog"},
        {"id": b, "label": "fox"},
    ]
    for _ in range(2):
        assert send(server, *entries) == [[a, twin], 404, [b], 422, 404, 422, [b]]
    assert truths(server, a, twin, b, c) == ["cat", "cat", "fox", None]
    assert server.get("/stats")["accuracy"]["model"]["rows"] == 3


def test_a_reference_finds_only_the_callers_own_and_an_admin_is_told_when_clients_share_it(serve, key):
    shop, bank, admin = key("shop", "client"), key("bank", "client"), key("ada", "admin")
    server = serve()
    ours, theirs = (server.predict(EASY, each, reference="1")["id"] for each in (shop, bank))
    alone = server.predict(EASY, bank, reference="2")["id"]
    entries = [{"reference": "1", "label": "dog"}, {"reference": "2", "label": "fox"}, {"id": theirs, "label": "cat"}]
    assert send(server, *entries, headers=shop) == [[ours], 404, 404]
    assert send(server, *entries[:2], headers=admin) == [409, [alone]]
    server.http.headers.update(admin)
    assert truths(server, ours, theirs, alone) == ["dog", None, "fox"]


@pytest.mark.databases("sqlite")
def test_the_callers_own_experts_answer_goes_with_the_truth(serve):
    server = serve("--expert", "none")
    made = server.predict(HARD, reference="a")
    send(server, {"reference": "a", "label": "dog", "final_label": "fox"})
    assert server.get(f"/decisions/{made['id']}")["cost"]["realized"] == pytest.approx(1 + made["c0"])


def test_the_limits(shared):
    shared.http.post("/predict/batch?reference=common", files=[("file", EASY)] * 20).raise_for_status()
    assert len(send(shared, {"reference": "common", "label": "cat"})[0]) == 20
    shared.predict(EASY, reference="common")
    assert send(shared, {"reference": "common", "label": "cat"}) == [409]
    made = shared.predict(EASY, reference="x" * 200)["id"]
    longest = [{"reference": "x" * 200, "label": "dog"}, *[{"reference": "y" * 200, "label": "cat"}] * 999]
    assert send(shared, *longest) == [[made], *[404] * 999]
    for bad in ([], longest + longest[:1], [{"label": "cat"}], [{"id": made, "reference": "a", "label": "cat"}]):
        reply = shared.http.post("/decisions/truth", json={"truths": bad})
        assert (reply.status_code, reply.json()["detail"][:6]) == (422, "truths")


def test_a_reference_that_many_share_hides_no_other_entry_and_long_lists_stay_in_order(serve):
    server = serve()
    for reference, count in [("a", 100), ("b", 3)]:
        server.http.post(f"/predict/batch?reference={reference}", files=[("file", EASY)] * count).raise_for_status()
    last = server.predict(EASY, reference="c")["id"]
    crowded, few, one = send(server, *({"reference": each, "label": "dog"} for each in "abc"))
    assert (crowded, len(few), one) == (409, 3, [last])
    entries = [{"reference": "b", "label": label} for label in ["cat", "fox"] * 60]
    assert send(server, *entries) == [few] * 120
    assert truths(server, *few) == ["fox"] * 3
    assert server.get("/stats")["accuracy"]["model"]["rows"] == 4
