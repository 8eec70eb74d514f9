"""What servers of this kind are known to get wrong, where it is no one module's job to get it right."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.kit.bundles import EASY, HARD, picture, publish
from tests.kit.server import ForkedServer, eventually


def send_batch(server, images):
    return server.http.post("/predict/batch", files=[("file", each) for each in images]).json()["results"]


@pytest.mark.process
def test_the_first_request_after_the_first_ready_reply_succeeds(tmp_path):
    publish(tmp_path / "models")
    server = ForkedServer(tmp_path, "--workers", 2)
    with socket.create_server(("127.0.0.1", 0)) as free:
        server.port = free.getsockname()[1]

    def ready():
        with contextlib.suppress(httpx.TransportError):
            return http.get("/readyz").is_success

    with (
        ThreadPoolExecutor(1) as pool,
        httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False) as http,
    ):
        starting = pool.submit(server.start)
        try:
            eventually(ready, 90)
            # Each on a new connection, so that both workers get some.
            replies = [http.post("/predict", content=EASY, headers={"connection": "close"}) for _ in range(10)]
        finally:
            starting.result().stop()
    assert [reply.status_code for reply in replies] == [200] * 10


@pytest.mark.databases("sqlite")
def test_the_cap_on_a_batch_counts_inputs_and_not_requests(serve):
    server = serve("--max-batch", 32)
    send_batch(server, [EASY] * 100)
    runs = server.metric("deferral_batch_size_count")
    assert server.metric("deferral_batch_size_bucket", le="32.0") == runs >= 4


@pytest.mark.process
@pytest.mark.databases("sqlite")
def test_memory_stays_flat_under_good_and_damaged_images(serve):
    server = serve()
    large = picture(0.4, size=(100, 100), kind="bmp")
    (worker,) = map(psutil.Process, server.worker_pids())

    def resident_after(batches):
        for _ in range(batches):
            results = send_batch(server, [large, large[:-100], EASY] * 10)
            assert [each["status"] for each in results[:3]] == ["pending", 422, "answered"]
        return worker.memory_info().rss

    # Keeping the uploads of either kind would add 45 MB.
    warm = resident_after(30)
    assert resident_after(150) - warm < 20e6


def test_counts_equal_lists_and_all_taken_differs_from_empty(serve):
    server = serve()

    def queue():
        counts, stats = server.get("/reviews/queue"), server.get("/stats")
        assert counts["open"] == stats["pending"] == len(server.get("/decisions", status="pending")["decisions"])
        assert stats["requests"] == len(server.get("/decisions")["decisions"])
        assert stats["money"]["consultations"] == len(server.get("/decisions", answered_by="expert")["decisions"])
        assert server.http.post("/reviews/claim", json={"reviewer": "late"}).status_code == 204
        return counts["open"], counts["taken"]

    send_batch(server, [HARD, EASY, HARD])
    first, second = (server.post("/reviews/claim", reviewer="early") for _ in range(2))
    assert queue() == (2, 2)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda _: server.post(f"/reviews/{first['id']}/answer", lease=first["lease"], label="dog"), "1234")
        )
    assert queue() == (1, 1)
    server.post(f"/reviews/{second['id']}/unanswerable", lease=second["lease"])
    assert queue() == (0, 0)


@pytest.mark.databases("sqlite")
def test_the_real_deferral_rate_is_given_beside_the_intended_one(serve):
    server = serve()
    server.set_policy(max_deferral_rate=0.5)
    results = send_batch(server, ([EASY] * 9 + [HARD]) * 10)
    real = sum(each["decision"] == "defer" for each in results) / 100
    assert 0 < real <= 0.1
    assert server.get("/policy")["max_deferral_rate"] == 0.5
    assert server.get("/stats")["deferral_rate"] == pytest.approx(real)
    assert server.get("/stats/now")["recent_deferral_rate"] == pytest.approx(real)
