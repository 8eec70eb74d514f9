import socket
import struct
from contextlib import ExitStack

import pytest

from tests.kit.bundles import EASY, HARD, picture
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")


def head(length):
    return b"POST /predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % length


def send(server, data):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    connection.sendall(data)
    return connection


@pytest.mark.process
def test_clients_that_vanish_leave_the_service_whole(serve, stored):
    server, whole = serve(), head(len(HARD)) + HARD
    for number in range(300):
        with send(server, whole[: [10, -10, None][number % 3]]) as connection:
            if number % 2:  # A reset, rather than a goodbye.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def full_batch():
        reply = server.http.post("/predict/batch", files=[("file", EASY)] * 64)
        return reply.is_success and reply.json()["results"]

    assert [each["label"] for each in eventually(full_batch)] == ["cat"] * 64
    assert server.metric("deferral_batch_size_bucket", le="16.0") < server.metric("deferral_batch_size_count")
    stats = server.get("/stats")
    assert stats["pending"] <= 100
    assert stats["requests"] == len(stored()) == 64 + stats["pending"]
    assert "ERROR" not in server.log


def test_a_client_that_vanished_and_retries_with_its_key_has_exactly_one_decision(serve):
    server = serve()
    for number in range(100):
        send(server, head(len(HARD))[:-2] + b"idempotency-key: %d\r\n\r\n" % number + HARD).close()
    ids = {server.predict(HARD, {"idempotency-key": str(number)})["id"] for number in range(100)}
    assert len(ids) == server.get("/stats")["requests"] == server.get("/reviews/queue")["open"] == 100


def test_slow_clients_hold_up_nobody_and_are_cut_off(serve):
    server = serve("--receive-seconds", 1)
    case = server.predict(HARD)
    with ExitStack() as stack:
        slow = [stack.enter_context(send(server, each)) for each in [b"", head(99)[:20], head(99) + b"a"] * 30]
        assert server.predict(EASY)["label"] == "cat"
        # A request that has arrived whole may take longer than the limit.
        assert server.get(f"/decisions/{case['id']}", wait=2.5) == case
        for connection in slow:
            reply = connection.makefile("rb").read()
            assert reply.startswith(b"HTTP/1.1 408")
            assert b"more than 1 s to arrive" in reply
    assert server.get("/stats")["requests"] == 2


def test_the_bodies_that_a_worker_holds_are_bounded(serve):
    limit = 100_000
    server, large = serve("--max-body-bytes", limit), EASY.ljust(limit, b"\0")
    with ExitStack() as stack:
        for _ in range(7):
            stack.enter_context(send(server, head(limit) + large[:-1]))

        def is_full_after_one_more():  # One for each try, since a whole body may overtake a slow one and push it out.
            stack.enter_context(send(server, head(limit) + large[:-1]))
            return server.http.post("/predict", content=large).status_code == 503

        eventually(is_full_after_one_more)
        assert server.predict(EASY)["label"] == "cat"
    eventually(lambda: server.http.post("/predict", content=large).status_code == 200)


def test_one_batch_cannot_hold_the_decoder_for_long(serve):
    files = [("file", picture(size=(3000, 3000)))] * 256
    results = serve("--max-wait-seconds", 0.3).http.post("/predict/batch", files=files).json()["results"]
    assert (results[0]["status"], results[-1]["status"]) == ("answered", 503)


@pytest.mark.process
def test_an_offer_of_http2_is_passed_over(serve):
    server, offer = serve(), {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c", "http2-settings": "AAMAAABk"}
    for chunked in (False, False, True, True):  # On one connection.
        reply = server.http.post("/predict?c0=0.25", content=iter([EASY]) if chunked else EASY, headers=offer).json()
        assert (reply["label"], reply["c0"]) == ("cat", 0.25)
    in_one_packet = head(len(EASY))[:-2] + b"upgrade: h2c\r\nconnection: upgrade, close\r\n\r\n" + EASY
    with send(server, in_one_packet) as connection:
        assert b'"label":"cat"' in connection.makefile("rb").read()
    assert "WARNING" not in server.log
