import base64
import threading
import time

import pytest
from standardwebhooks import Webhook

from service.ledger import decisions, events
from service.review.webhooks import retry_delay
from service.scheduling.clock import HOUR, SECOND
from tests.kit.bundles import EASY, HARD
from tests.kit.server import StartError, eventually
from tests.kit.webhooks import SECRET, sending_to, verified


def test_answers_corrections_and_fallbacks_are_sent_signed(serve, peer):
    server = serve(env=sending_to(peer))
    for content in (EASY, HARD, HARD):
        server.predict(content)
    claim = server.review("dog")
    server.post(f"/reviews/{claim['id']}/correct", lease=claim["lease"], label="fox")
    other = server.post("/reviews/claim", reviewer="reviewer")
    server.post(f"/reviews/{other['id']}/unanswerable", lease=other["lease"])
    eventually(lambda: server.metric("deferral_webhooks_undelivered") == 0)
    events = {event["type"]: event["data"] for event in map(verified, peer.calls)}
    assert len(peer.calls) == 3
    assert events["decision.answered"]["label"] == "dog"
    assert events["decision.corrected"] == server.get(f"/decisions/{claim['id']}")
    assert events["decision.fallback"]["reason"] == "unanswerable"


@pytest.mark.databases("postgresql")
def test_a_correction_that_was_overtaken_still_has_the_newest_timestamp(serve, peer, monkeypatch):
    server, lock = serve(env=sending_to(peer)), decisions.lock
    server.predict(HARD)
    claim = server.review("dog")

    def correct(label):
        server.post(f"/reviews/{claim['id']}/correct", lease=claim["lease"], label=label)

    def overtaken(*arguments):
        monkeypatch.setattr(decisions, "lock", lock)
        correct("cat")
        lock(*arguments)

    monkeypatch.setattr(decisions, "lock", overtaken)
    correct("fox")

    eventually(lambda: len(peer.calls) == 3)
    events = sorted(map(verified, peer.calls), key=lambda event: event["timestamp"])
    assert [event["data"]["label"] for event in events] == ["dog", "cat", "fox"]
    assert events[-1]["data"] == server.get(f"/decisions/{claim['id']}")


@pytest.mark.process
def test_an_event_is_retried_under_one_id_across_a_restart_and_follows_no_redirect(serve, peer):
    peer.respond = lambda call: (307, {})
    server = serve(env=sending_to(peer))
    server.predict(HARD)
    server.review("dog")
    eventually(lambda: server.log.count("will be sent again") >= 2)
    server.kill()
    peer.respond = lambda call: (204, {})
    server.start()
    eventually(lambda: server.metric("deferral_webhooks_undelivered") == 0, 40)
    assert {(call.path, call.headers["webhook-id"]) for call in peer.calls} == {
        ("/hook", peer.calls[0].headers["webhook-id"])
    }
    assert peer.calls[0].headers["webhook-signature"] != peer.calls[-1].headers["webhook-signature"]
    assert verified(peer.calls[-1])["data"]["label"] == "dog"


def _answer(server, cases=1):
    for _ in range(cases):
        server.predict(HARD)
        server.review("dog")


def _undelivered(server):
    return server.metric("deferral_webhooks_undelivered")


@pytest.mark.databases("sqlite")
def test_a_slow_delivery_holds_up_no_other(serve, peer):
    released = threading.Event()

    def respond(call):
        if call is peer.calls[0]:
            released.wait(30)
        return 204, {}

    peer.respond = respond
    server = serve(env=sending_to(peer))
    _answer(server)
    eventually(lambda: peer.calls)
    _answer(server, 3)
    eventually(lambda: _undelivered(server) == 1)
    released.set()
    eventually(lambda: _undelivered(server) == 0)
    assert len(peer.calls) == 4
    assert "will be sent again" not in server.log


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [(429, {"retry-after": "1.5"}, 1.5), (503, {"retry-after": "1.5"}, 1.5), (429, {"retry-after": "soon"}, 0.75)],
)
def test_a_receiver_that_asks_for_a_pause_gets_one_and_then_every_event(serve, peer, status, headers, seconds):
    times = []

    def respond(call):
        times.append(time.monotonic())
        return (204, {}) if times[1:] else (status, {}, headers)

    peer.respond = respond
    server = serve(env=sending_to(peer))
    _answer(server)
    eventually(lambda: f"replied {status}" in server.log)
    _answer(server, 2)
    eventually(lambda: _undelivered(server) == 0)
    assert times[1] - times[0] >= seconds
    assert len({call.headers["webhook-id"] for call in peer.calls[1:]}) == len(peer.calls[1:]) == 3


@pytest.mark.databases("sqlite")
def test_a_receiver_that_is_gone_is_left_alone_and_its_events_are_kept_for_the_next(serve, peer):
    peer.respond = lambda call: (410 if call.path == "/hook" else 204, {})
    server = serve(env=sending_to(peer))
    _answer(server)
    eventually(lambda: "if it has moved, change --webhook-url" in server.log)
    _answer(server)
    time.sleep(1.5)  # Past the first event's own retry.
    assert (len(peer.calls), _undelivered(server)) == (1, 2)
    server.stop()
    server.env["DEFERRAL_WEBHOOK_URL"] = f"{peer.url}/elsewhere"
    server.start()
    eventually(lambda: _undelivered(server) == 0)
    assert [call.path for call in peer.calls] == ["/hook", "/elsewhere", "/elsewhere"]


@pytest.mark.databases("sqlite")
def test_no_cookie_is_kept(serve, peer):
    peer.respond = lambda call: (204, {}, {"set-cookie": "visit=1"})
    server = serve(env=sending_to(peer))
    for _ in range(2):
        _answer(server)
        eventually(lambda: _undelivered(server) == 0)
    assert ["cookie" in call.headers for call in peer.calls] == [False, False]


@pytest.mark.databases("sqlite")
def test_either_of_two_secrets_verifies_an_event(serve, peer):
    new = "whsec_" + base64.b64encode(bytes(range(1, 33))).decode()
    _answer(serve(env=sending_to(peer) | {"DEFERRAL_WEBHOOK_SECRET": f"{new} {SECRET}"}))
    (call,) = eventually(lambda: peer.calls)
    assert Webhook(new).verify(call.body, call.headers) == verified(call)
    with pytest.raises(StartError, match="needs a DEFERRAL_WEBHOOK_SECRET"):
        serve(env=sending_to(peer) | {"DEFERRAL_WEBHOOK_SECRET": f"{new} whsec_c2hvcnQ="})


@pytest.mark.databases("postgresql")
def test_workers_that_take_events_at_once_get_different_ones_and_do_not_wait(ledger):
    with ledger.write() as transaction:
        for payload in "abc":
            events.add(transaction, payload)
    with ledger.write() as first, ledger.write() as second:
        second.connection.exec_driver_sql("SET LOCAL lock_timeout = '2s'")
        taken = events.take(first, 2, HOUR) + events.take(second, 2, HOUR)
    assert sorted(event.payload for event in taken) == list("abc")
    with ledger.write() as transaction:
        assert events.take(transaction, 2, HOUR) == []


def test_retries_back_off_to_an_hour():
    assert retry_delay(0) <= SECOND < 6 * SECOND <= retry_delay(3) < HOUR / 2 < retry_delay(10**6) <= HOUR


@pytest.mark.databases("sqlite")
def test_a_url_without_a_secret_is_refused(serve, peer):
    with pytest.raises(StartError, match="needs a DEFERRAL_WEBHOOK_SECRET"):
        serve("--webhook-url", peer.url)
