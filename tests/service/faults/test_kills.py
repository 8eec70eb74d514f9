"""The promise that no case is lost, under `kill -9` of one worker or of the whole service."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.kit.bundles import CLASSES, picture
from tests.kit.server import eventually
from tests.kit.webhooks import sending_to, verified

pytestmark = pytest.mark.process

CASES, CLIENTS, REVIEWERS, KILLS = 240, 8, 20, 4


def test_every_acknowledged_case_is_answered_exactly_once_and_announced(serve, ledger, peer):
    server = serve("--workers", 2, "--lease-seconds", 3, env=sending_to(peer))
    acknowledged, answers, over = [], [], threading.Event()

    def post(client, path, **request):
        while not over.is_set():
            try:
                reply = client.post(server.url + path, **request)
                if reply.status_code != 503:
                    return reply
            except httpx.TransportError:
                pass
            time.sleep(0.2)
        raise TimeoutError

    def ask(first):
        with httpx.Client(timeout=30, verify=False) as client:
            for index in range(first, CASES, CLIENTS):
                reply = post(client, "/predict", content=picture(0.4), headers={"idempotency-key": str(index)})
                acknowledged.append(reply.raise_for_status().json()["id"])

    def review(number):
        label = CLASSES[number % 3]
        with httpx.Client(timeout=30, verify=False) as client:
            while len(answers) < CASES:
                claim = post(client, "/reviews/claim", json={"reviewer": f"reviewer {number}"}).raise_for_status()
                if claim.status_code == 204:
                    time.sleep(0.2)
                    continue
                case = claim.json()
                reply = post(client, f"/reviews/{case['id']}/answer", json={"lease": case["lease"], "label": label})
                if reply.status_code != 409:
                    answers.append((case["id"], reply.raise_for_status().json()["label"]))

    with ThreadPoolExecutor(CLIENTS + REVIEWERS) as pool:
        tasks = [pool.submit(ask, n) for n in range(CLIENTS)] + [pool.submit(review, n) for n in range(REVIEWERS)]
        try:
            for kill in range(1, KILLS + 1):
                eventually(lambda: len(answers) >= kill * CASES / (KILLS + 1), 120)  # noqa: B023
                if kill % 2:
                    server.kill()
                    server.start()
                else:
                    os.kill(random.Random(kill).choice(server.worker_pids()), signal.SIGKILL)
            for task in tasks:
                task.result(180)
        finally:
            over.set()

    assert len(set(acknowledged)) == CASES
    assert Counter(case for case, _ in answers) == Counter(acknowledged)
    with ledger.read() as transaction:
        for query in ("SELECT id, label FROM decisions", "SELECT id, label FROM actions"):
            assert sorted(map(tuple, transaction.connection.exec_driver_sql(query))) == sorted(answers)
    stats = server.get("/stats")
    assert (stats["requests"], stats["pending"], stats["cost"]["consultation"]) == (
        CASES,
        0,
        pytest.approx(CASES * 0.1),
    )

    eventually(lambda: server.metric("deferral_webhooks_undelivered") == 0, 90)
    events = {call.headers["webhook-id"]: verified(call)["data"] for call in peer.calls}
    assert sorted((event["id"], event["label"]) for event in events.values()) == sorted(answers)
