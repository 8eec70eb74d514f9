import json
import socket

import pytest

from tests.kit.bundles import EASY, HARD

pytestmark = pytest.mark.databases("sqlite")


def request(body, headers=""):
    return f"POST /predict HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {len(body)}\r\n\r\n".encode() + body


def connect(server):
    return socket.create_connection((server.http.base_url.host, server.http.base_url.port), timeout=20)


def test_replies_keep_their_order_when_requests_are_pipelined_and_cut_anywhere(serve):
    bodies = [json.dumps({"image": 1}).encode(), HARD, EASY, HARD]
    sent = request(EASY) + b"".join(map(request, bodies)) + request(EASY, headers="connection: close\r\n")
    server = serve()
    for piece in (len(sent), 37):
        with connect(server) as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(sent), piece):
                connection.sendall(sent[start : start + piece])
            replies = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
        documents = [json.loads(each.partition(b"\r\n\r\n")[2]) for each in replies]
        assert [each["status"] for each in documents] == ["answered", 422, "pending", "answered", "pending", "answered"]


def test_an_idle_connection_is_closed(serve, monkeypatch):
    monkeypatch.setattr("service.process.server._KEEP_ALIVE_SECONDS", 0.1)
    with connect(serve()) as connection:
        connection.sendall(request(EASY))
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")
