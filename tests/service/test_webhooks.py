import pytest

from service.clock import HOUR, SECOND
from service.webhooks import retry_delay
from tests.kit.bundles import EASY, HARD
from tests.kit.server import StartError, eventually
from tests.kit.webhooks import sending_to, verified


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


def test_retries_back_off_to_an_hour():
    assert retry_delay(0) <= SECOND < 6 * SECOND <= retry_delay(3) < HOUR / 2 < retry_delay(10**6) <= HOUR


def test_a_url_without_a_secret_is_refused(serve, peer):
    with pytest.raises(StartError, match="needs a DEFERRAL_WEBHOOK_SECRET"):
        serve("--webhook-url", peer.url)
