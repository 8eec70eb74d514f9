import io
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from tests.kit.bundles import HARD, picture
from tests.kit.server import eventually


def answer(server, claim, label):
    return server.http.post(f"/reviews/{claim['id']}/answer", json={"lease": claim["lease"], "label": label})


@pytest.mark.process
@pytest.mark.databases("sqlite")
def test_a_case_outlasts_a_kill_and_is_charged_once_when_it_is_answered(serve):
    server = serve()
    decision = server.predict(picture(0.4, size=(9, 5), kind="tiff"))
    server.set_policy(c0=0.3)
    server.kill()
    server.start()
    assert server.get("/stats")["cost"]["consultation"] == 0

    claim = server.post("/reviews/claim", reviewer="first")
    assert claim["id"] == decision["id"]
    shown = Image.open(io.BytesIO(server.http.get(claim["input_url"]).content))
    assert (shown.format, shown.size) == ("PNG", (9, 5))
    assert answer(server, claim, "wolf").status_code == 422

    answered = answer(server, claim, " Dog").json()
    assert (answered["status"], answered["label"], answered["answered_by"]) == ("answered", "dog", "expert")
    assert answer(server, claim, "dog").json() == answered
    assert server.get(f"/decisions/{decision['id']}")["label"] == "dog"
    assert answer(server, claim, "fox").status_code == 409
    stats = server.get("/stats")
    assert (stats["pending"], stats["cost"]["consultation"]) == (0, pytest.approx(0.1))


def claimed_twice(server):
    """Ada's lease has run out, and Bob holds the case."""
    server.predict(HARD)
    ada = server.post("/reviews/claim", reviewer="ada")
    return ada, json.loads(eventually(lambda: server.http.post("/reviews/claim", json={"reviewer": "bob"}).content))


def refusal(reply):
    assert reply.status_code == 409
    return reply.json()["reason"]


@pytest.mark.parametrize("first", ["ada", "bob"])
@pytest.mark.databases("sqlite")
def test_the_first_answer_counts_whoever_holds_the_case_and_is_its_givers_alone(serve, first):
    server = serve("--lease-seconds", 0.05)
    winner, loser = claimed_twice(server)[:: 1 if first == "ada" else -1]
    assert [answer(server, winner, "dog").json()["reviewer"] for _ in range(2)] == [first] * 2
    late = [step(server, loser, action, label=label) for action in ("answer", "correct") for label in ("dog", "cat")]
    late += [step(server, loser, action) for action in ("unanswerable", "renew", "skip", "release")]
    assert {refusal(each) for each in late} == {"answered_by_another"}
    assert step(server, winner, "correct", label="fox").json()["label"] == "fox"
    history = server.get(f"/reviews/{winner['id']}/history")
    assert [(each["action"], each["reviewer"]) for each in history] == [("answered", first), ("corrected", first)]
    stats = server.get("/stats")
    assert [(each["name"], each["answered"]) for each in stats["reviewers"]] == [(first, 1)]
    assert stats["cost"]["consultation"] == pytest.approx(0.1)


def test_of_answers_that_arrive_together_one_counts(serve):
    server = serve("--lease-seconds", 0.05)
    claims = claimed_twice(server) * 3
    with ThreadPoolExecutor(len(claims)) as pool:
        statuses = list(pool.map(lambda claim: answer(server, claim, "dog").status_code, claims))
    assert statuses in ([200, 409] * 3, [409, 200] * 3)
    assert server.get("/stats")["cost"]["consultation"] == pytest.approx(0.1)


def test_an_old_lease_can_end_a_case_but_not_disturb_its_holder(serve, key):
    ada, bob, eve = (key(name, "reviewer") for name in ("ada", "bob", "eve"))
    server = serve()
    server.predict(HARD, key("shop", "client"))
    server.http.headers.update(ada)
    old = server.post("/reviews/claim")
    step(server, old, "release").raise_for_status()
    new = server.http.post("/reviews/claim", headers=bob).json()
    assert {refusal(step(server, old, action)) for action in ("renew", "release", "skip")} == {"replaced"}
    assert server.http.get("/reviews/queue", headers=bob).json()["held"] == [new["id"]]
    assert [server.http.get(old["input_url"], headers=who).status_code for who in (ada, eve)] == [200, 404]
    assert answer(server, new, "cat").status_code == 403
    assert [step(server, old, "unanswerable").status_code for _ in range(2)] == [200, 200]
    server.http.headers.update(bob)
    assert refusal(answer(server, new, "cat")) == refusal(step(server, new, "unanswerable")) == "ended"


def test_a_reviewers_two_leases_on_one_case_give_one_answer(serve):
    server = serve()
    server.predict(HARD)
    old = server.post("/reviews/claim", reviewer="ada")
    assert [nothing_free(server, reviewer="ada"), nothing_free(server, reviewer="bob", id=old["id"])] == [True, True]
    new = server.post("/reviews/claim", reviewer="ada", id=old["id"])
    assert refusal(step(server, old, "release")) == "replaced"
    assert answer(server, old, "dog").json() == answer(server, new, "dog").json()
    assert step(server, new, "correct", label="fox").json()["label"] == "fox"


@pytest.mark.databases("sqlite")
def test_a_final_refusal_names_its_case_and_a_reason(serve):
    server = serve()
    case = server.predict(HARD)["id"]
    lease = server.post("/reviews/claim", reviewer="ada")["lease"]

    def reason(verb, case=case, **body):
        problem = server.http.post(f"/reviews/{case}/{verb}", json={"lease": lease} | body).json()
        assert problem["case"] == case
        return problem["reason"]

    assert [server.get("/reviews/queue", reviewer=name)["held"] for name in ("ada", "bob")] == [[case], []]
    assert reason("answer", label="yeti") == "unknown_class"
    assert reason("answer", case="nothing", label="cat") == "unknown_case"
    assert reason("answer", lease="other", label="cat") == "replaced"
    assert reason("correct", label="cat") == "not_answered"
    server.post(f"/reviews/{case}/answer", lease=lease, label="cat")
    assert reason("answer", label="dog") == "answered"
    assert reason("renew") == "ended"
    assert server.get("/reviews/queue", reviewer="ada")["held"] == []


def test_no_case_goes_to_two_reviewers(serve):
    server, _ = servers = serve(), serve()
    waiting = [server.predict(HARD)["id"] for _ in range(30)]
    assert server.post("/reviews/claim", reviewer="picky", id=waiting[9])["id"] == waiting.pop(9)
    assert server.post("/reviews/claim", reviewer="early")["id"] == waiting.pop(0)
    with ThreadPoolExecutor(10) as pool:
        sent = [pool.submit(servers[n % 2].http.post, "/reviews/claim", json={"reviewer": f"r{n}"}) for n in range(40)]
    replies = [each.result() for each in sent]
    assert sorted(reply.json()["id"] for reply in replies if reply.status_code == 200) == sorted(waiting)
    assert sum(reply.status_code == 204 for reply in replies) == 12


def test_unknown_ids_are_404(shared):
    assert shared.http.get("/decisions/nothing").status_code == 404
    assert answer(shared, {"id": "nothing", "lease": "x"}, "cat").status_code == 404


def step(server, claim, action, **body):
    return server.http.post(f"/reviews/{claim['id']}/{action}", json={"lease": claim["lease"], **body})


def nothing_free(server, **body):
    return server.http.post("/reviews/claim", json=body).status_code == 204


def test_renewing_keeps_a_case_and_a_late_answer_counts(serve):
    server = serve("--lease-seconds", 0.2)
    server.predict(HARD)
    claim = server.post("/reviews/claim", reviewer="slow")
    eventually(lambda: server.get("/reviews/queue")["taken"] == 0)
    assert step(server, claim, "renew").json()["expires_at"] > claim["expires_at"]
    eventually(lambda: server.get("/reviews/queue")["taken"] == 0)
    assert answer(server, claim, "fox").status_code == 200
    assert step(server, claim, "renew").status_code == 409


def test_skipping_correcting_and_their_history(serve):
    server = serve()
    case = server.predict(HARD)["id"]
    first = server.post("/reviews/claim", reviewer="first")
    assert first["model_label"] is None
    assert server.get("/reviews/queue").items() >= {"open": 1, "taken": 1}.items()
    assert [step(server, first, "skip").status_code for _ in range(2)] == [204, 204]
    assert nothing_free(server, reviewer="first")
    assert server.get("/reviews/queue", reviewer="first").items() >= {"open": 1, "taken": 0, "skipped": 1}.items()
    step(
        server, server.post("/reviews/claim", reviewer="first", skipped=True, preload=True), "release"
    ).raise_for_status()
    assert nothing_free(server, reviewer="second", preload=True)

    second = server.post("/reviews/claim", reviewer="second")
    assert step(server, second, "correct", label="dog").status_code == 409
    answer(server, second, "dog")
    assert step(server, first, "correct", label="cat").status_code == 409
    assert [step(server, second, "correct", label="fox").json()["label"] for _ in range(2)] == ["fox", "fox"]
    assert step(server, second, "unanswerable").status_code == 409
    assert server.get(f"/decisions/{case}")["label"] == "fox"
    assert server.get("/stats")["cost"]["consultation"] == pytest.approx(0.1)
    assert [(each["action"], each["reviewer"], each["label"]) for each in server.get(f"/reviews/{case}/history")] == [
        ("skipped", "first", None),
        ("answered", "second", "dog"),
        ("corrected", "second", "fox"),
    ]


@pytest.mark.databases("sqlite")
def test_a_skipped_case_can_be_preloaded_after_a_leases_time(serve):
    server = serve("--lease-seconds", 0.05)
    server.predict(HARD)
    step(server, server.post("/reviews/claim", reviewer="ada"), "skip").raise_for_status()
    eventually(lambda: not nothing_free(server, reviewer="bob", preload=True))


def test_largest_gain_first_and_the_models_guess_when_asked_for(serve):
    server = serve("--queue-order", "gain", "--show-model-label")
    ids = [server.predict(picture(confidence, label=2))["id"] for confidence in (0.6, 0.2, 0.4, 0.2)]
    claims = [server.post("/reviews/claim", reviewer="reviewer") for _ in ids]
    assert [claim["id"] for claim in claims] == [ids[1], ids[3], ids[2], ids[0]]
    assert claims[0]["model_label"] == "fox"


def test_a_full_queue_an_unanswerable_case_and_a_deadline_are_marked_fallbacks(serve):
    server, _ = servers = [serve("--max-cases", 3, "--deadline-seconds", 3) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: servers[n % 2].predict(HARD), range(8)))
    assert sum(reply["status"] == "pending" for reply in replies) == 3
    unanswerable, late = (server.post("/reviews/claim", reviewer="reviewer") for _ in range(2))
    assert [step(server, unanswerable, "unanswerable").json()["label"] for _ in range(2)] == [None, None]

    ended = [server.get(f"/decisions/{reply['id']}", wait=30) for reply in replies]
    assert sorted(each["reason"] for each in ended) == ["expired"] * 2 + ["queue_full"] * 5 + ["unanswerable"]
    for each in ended:
        assert (each["decision"], each["answered_by"], each["label"]) == ("defer", "fallback", "cat")
        assert (each["cost"]["consultation"], each["cost"]["expected_error"]) == pytest.approx((0, 0.6))
    assert {step(server, late, action, label="cat").status_code for action in ("answer", "correct")} == {409}
    assert nothing_free(server, reviewer="reviewer")
    assert server.get("/stats").items() >= {"pending": 0, "fallbacks": 8}.items()
    assert server.predict(HARD)["status"] == "pending"


@pytest.mark.parametrize("step", ["skip", "release"])
@pytest.mark.databases("sqlite")
def test_a_late_renewal_does_not_take_back_a_case_that_was_handed_over(serve, step):
    server = serve()
    server.predict(HARD)
    claim = server.post("/reviews/claim", reviewer="first")
    steps = [
        server.http.post(f"/reviews/{claim['id']}/{each}", json={"lease": claim["lease"]}) for each in (step, "renew")
    ]
    assert [each.status_code for each in steps] == [204, 409]
    assert server.post("/reviews/claim", reviewer="second")["id"] == claim["id"]


def test_a_note_goes_into_the_history_with_its_step_and_counts_once(serve):
    server = serve()
    first, second = (server.predict(HARD)["id"] for _ in range(2))

    def step(case, verb, lease, **body):
        return server.http.post(f"/reviews/{case}/{verb}", json={"lease": lease, **body}).status_code

    def lease_of(case):
        return server.post("/reviews/claim", reviewer="ada", id=case)["lease"]

    def notes(case):
        return [(each["action"], each["note"]) for each in server.get(f"/reviews/{case}/history")]

    assert step(first, "skip", lease_of(first), note="Not my\nfield") == 204
    lease = lease_of(first)
    assert [step(first, "answer", lease, label="dog", note=each) for each in ("x" * 1001, "a\x00", 3)] == [422] * 3
    assert [step(first, "answer", lease, label="dog", note="Blurred") for _ in range(2)] == [200, 200]
    assert step(first, "correct", lease, label="fox", note=" ") == 200
    assert notes(first) == [("skipped", "Not my\nfield"), ("answered", "Blurred"), ("corrected", None)]
    assert step(first, "correct", lease, label="fox", note="See the tail") == 200
    assert notes(first)[2:] == [("corrected", "See the tail")]
    assert step(second, "unanswerable", lease_of(second), note="🦊" * 1000) == 200
    assert server.get(f"/decisions/{second}/details")["history"][0]["note"] == "🦊" * 1000
