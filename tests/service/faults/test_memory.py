"""Requests that once took a worker down, each sent to a real one that may grow by only so much."""

import gzip
import resource
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import orjson
import psutil
import pytest
from PIL import Image

from model_store.inputs import Feature, RowSpec
from service.process.connections import MAX_HEAD_BYTES, MAX_HEADERS
from tests.kit.bundles import HARD, ROW, encoded, publish, row
from tests.kit.chat import completion
from tests.kit.server import ForkedServer

pytestmark = [
    pytest.mark.process,
    pytest.mark.databases("sqlite"),
    pytest.mark.skipif(sys.platform != "linux", reason="it caps and reads another process's memory as Linux does"),
]
MIB = 2**20
TOWNS = RowSpec(features=(*ROW.features, Feature(name="town", categories=("Porto",))))
# Out of order, so that normalising them would take minutes.
MARKS = "a" + "\u0301" * 250_000 + "\u0316" * 250_000


def _status(pid, name):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


@contextmanager
def capped(server, mib):
    """The worker's peak may rise by `mib`. The kernel enforces a looser cap, since it also counts untouched pages."""
    (pid,) = server.worker_pids()
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    before, most = _status(pid, "VmRSS"), _status(pid, "VmData") + (mib + 1024) * MIB
    psutil.Process(pid).rlimit(resource.RLIMIT_DATA, (most, resource.RLIM_INFINITY))
    yield
    assert server.worker_pids() == [pid]
    assert (_status(pid, "VmHWM") - before) / MIB < mib
    assert server.http.get("/readyz").status_code == 200
    assert "ERROR" not in server.log


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")
    publish(folder / "models", spec=TOWNS)
    with ForkedServer(folder, "--max-wait-seconds", 60) as server:
        yield server


def in_town(town="Porto", **more):
    return {"features": row()["features"] | {"town": town} | more}


def wide(mib):
    """One emoji makes it four times as large once it is parsed."""
    return "\N{CAT}" + "a" * mib * MIB


def exchange(server, data):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(data)
        return connection.makefile("rb").read()


def at_once(count, call):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: call(), range(count)))


@pytest.mark.parametrize(
    ("start", "repeated"),
    [(b"GET /", b"a"), (b"GET / HTTP/1.1\r\nname: ", b"a"), (b"GET / HTTP/1.1\r\n", b"a:b\r\n")],
    ids=["url", "one header", "many headers"],
)
def test_a_head_without_end_is_refused(rows, start, repeated):
    with capped(rows, 20):
        reply = exchange(rows, start + repeated * (46 * MIB // len(repeated)))
    assert reply.startswith(b"HTTP/1.1 431")
    assert b"the limit is 65,536 bytes and 200 headers" in reply


def test_a_head_is_taken_up_to_its_limits_whatever_follows_it(rows):
    body = orjson.dumps(in_town()).ljust(3 * MAX_HEAD_BYTES)

    def status(headers):
        start = b"POST /predict HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: %d\r\n" % len(body)
        return int(exchange(rows, start + headers + b"\r\n" + body).split()[1])

    assert [status(b"a: %b\r\n" % (b"a" * (MAX_HEAD_BYTES - less))) for less in (100, 0)] == [200, 431]
    assert [status(b"a: b\r\n" * (MAX_HEADERS - less)) for less in (3, 2)] == [200, 431]


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"POST /predict HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n0\r\n", b"a:b\r\n"),
        (b"", b"GET /healthz HTTP/1.1\r\n\r\n"),
    ],
    ids=["trailers", "pipelined requests"],
)
def test_what_follows_a_head_without_end_is_cut_off(rows, start, repeated):
    with capped(rows, 20), pytest.raises(ConnectionError):
        exchange(rows, start + repeated * (46 * MIB // len(repeated)))


def test_no_name_is_too_long_to_compare(rows):
    with capped(rows, 50):
        named = rows.http.post("/predict", json=in_town(**{MARKS: 1}))
        number = rows.http.post("/predict", json=in_town(confidence=MARKS))
        decision = rows.predict(in_town(MARKS))
        truth = rows.http.put(f"/decisions/{decision['id']}/truth", json={"label": MARKS[240_000:260_000]})
    assert "unknown feature" in named.json()["detail"]
    assert "not 500,001 characters" in number.json()["detail"]
    assert decision["label"] == "cat"
    assert "not one of the model's classes" in truth.json()["detail"]


@pytest.mark.parametrize(
    ("path", "wrap"),
    [
        ("/predict", lambda text: in_town(confidence=text)),
        ("/predict/batch", lambda text: {"inputs": [in_town(confidence=text)]}),
    ],
)
def test_a_refused_body_is_let_go_of_at_once(rows, path, wrap):
    body = orjson.dumps(wrap(wide(8)))
    with capped(rows, 150):
        replies = [rows.http.post(path, content=body).json() for _ in range(8)]
    assert [each.get("results", [each])[0]["status"] for each in replies] == [422] * 8


def test_large_json_bodies_take_turns(serve, store, peer):
    publish(store, "rows", spec=TOWNS)
    peer.respond = lambda call: time.sleep(1) or (200, {"label": "dog"})
    server = serve("--model", "rows", "--expert", peer.url, "--max-wait-seconds", 60, "--expert-timeout-seconds", 60)
    body = orjson.dumps(in_town(wide(18), confidence=0.4))
    with capped(server, 700):
        replies = at_once(10, lambda: server.predict(body))
    assert [each["label"] for each in replies] == ["dog"] * 10


@pytest.fixture(scope="module")
def large_image():
    """It is deferred. Its pixels take 64 MiB, and twice that while they are shown."""
    return encoded(Image.new("RGBA", (4096, 4096), (100, 225, 0, 255)), compress_level=1)


def test_large_images_are_shown_one_at_a_time(serve, peer, tmp_path, large_image):
    peer.respond = lambda call: completion("dog")
    (tmp_path / "experts.toml").write_text(f'[gpt]\nkind = "llm"\nurl = "{peer.url}"\nmodel = "small"')
    server = serve("--experts", "experts.toml", "--keep-inputs", "all", "--max-wait-seconds", 60)
    with capped(server, 250):
        results = server.http.post("/predict/batch", files=[("file", large_image)] * 3).json()["results"]
        paths = [f"/{route}/{each['id']}/input" for route in ("reviews", "decisions") for each in results]
        replies = at_once(len(paths), lambda: server.http.get(paths.pop()))
    assert [each["label"] for each in results] == ["dog"] * 3
    assert {each.headers["content-type"] for each in replies} == {"image/jpeg"}


def test_no_reply_of_an_expert_fills_memory_or_stalls_the_worker(serve, peer):
    server, packed = serve("--expert", peer.url), gzip.compress(bytes(100 * MIB), 1)
    for cause, content, packing in [
        ("compressed more than once", gzip.compress(packed * 8), "gzip, gzip"),
        ("over 4,194,304 bytes", packed, "gzip"),
        ("over 100,000 values", b"[" + b"[]," * MIB + b"0]", "identity"),
        ("not one of the model's classes", orjson.dumps({"label": MARKS}), "identity"),
    ]:
        peer.respond = lambda call, reply=(content, packing): (200, iter(reply[:1]), {"content-encoding": reply[1]})
        with capped(server, 50):
            assert server.predict(HARD)["reason"] == "expert_failed"
        assert cause in server.log
