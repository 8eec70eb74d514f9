import base64
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit.bundles import EASY, HARD


@pytest.mark.process
@pytest.mark.databases("sqlite")
def test_a_wait_ends_with_the_answer_or_its_time_or_the_service(serve):
    server = serve("--workers", 2)
    answered, forgotten = (f"/decisions/{server.predict(HARD)['id']}" for _ in range(2))
    assert server.get(answered, wait=0.2)["status"] == "pending"
    with ThreadPoolExecutor() as pool:
        waits = [pool.submit(server.get, path, wait=300) for path in (answered, answered, forgotten)]
        time.sleep(0.5)
        server.review("dog")
        assert [wait.result()["label"] for wait in waits[:2]] == ["dog", "dog"]
        server.process.terminate()
        assert waits[2].result()["status"] == "pending"


@pytest.mark.parametrize("wait", ["-1", "nan", "301"])
def test_a_bad_wait_is_named(shared, wait):
    assert shared.http.get("/decisions/x", params={"wait": wait}).json()["detail"].startswith("wait:")


@pytest.mark.process
def test_retries_make_one_case_across_workers_encodings_and_restarts(serve):
    server, retry = serve("--workers", 2), {"idempotency-key": "order-1"}
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda _: server.http.post("/predict", content=HARD, headers=retry), range(32)))
    assert len({reply.text for reply in replies}) == 1
    assert sum("idempotent-replayed" not in reply.headers for reply in replies) == 1

    server.review("fox")
    server.kill()
    again = server.start().predict({"image": base64.b64encode(HARD).decode()}, retry)
    assert (again["id"], again["label"]) == (replies[0].json()["id"], "fox")
    assert server.http.post("/predict", content=EASY, headers=retry).status_code == 422
    assert server.http.post("/predict?c0=0.2", content=HARD, headers=retry).status_code == 422
    stats = server.get("/stats")
    assert (stats["requests"], stats["cost"]["consultation"]) == (1, 0.1)


def test_a_retry_during_a_consultation_waits_for_it_instead_of_asking_again(serve, peer):
    release = threading.Event()
    peer.respond = lambda call: (release.wait(20), (200, {"label": "dog"}))[1]
    servers = [serve("--expert", peer.url) for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda n: servers[n % 2].predict(HARD, {"idempotency-key": "k"}), range(6))
        time.sleep(0.5)
        release.set()
    assert ({reply["label"] for reply in replies}, len(peer.calls)) == ({"dog"}, 1)
