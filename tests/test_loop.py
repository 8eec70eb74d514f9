"""The whole loop on one running service: serve, review, export, fit and promote."""

import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from model_store.store import Store
from tests.kit.server import ForkedServer, eventually
from training import fit
from training.data import DataOptions, load_dataset

REVIEWED = 20


def test_a_service_is_retrained_on_its_reviews_and_promoted_under_load(tmp_path, monkeypatch, capsys):
    def run(*command):
        return subprocess.check_output([sys.executable, "-m", *command], text=True)

    monkeypatch.chdir(tmp_path)
    fit.main(["--epochs", "5", "--store", "models"])
    digits = load_dataset(DataOptions())
    rows = np.union1d(digits.rows("train")[:150], digits.rows("test")[:100])
    images, stop = list(digits.inputs.raw(rows)), threading.Event()

    with ForkedServer(tmp_path, "--workers", 2) as server, ThreadPoolExecutor(3) as pool:
        server.set_policy(c0=0)
        replies = zip(rows, map(server.predict, images), strict=True)
        waiting = {reply["id"]: row for row, reply in replies if reply["status"] == "pending"}
        versions = []

        def send():
            for image in itertools.cycle(images):
                versions.append(server.predict(image)["model"]["version"])  # Raises unless it succeeded.
                if stop.wait(0.1):
                    return

        senders = [pool.submit(send) for _ in range(3)]
        try:
            *reviewed, left = list(waiting)[: REVIEWED + 1]
            for number, case in enumerate(reviewed):
                label, claim = (
                    digits.classes[digits.labels[waiting[case]]],
                    server.post("/reviews/claim", reviewer="a", id=case),
                )
                server.post(f"/reviews/{case}/answer", lease=claim["lease"], label=label)
                if number % 2:
                    server.http.put(f"/decisions/{case}/truth", json={"label": label}).raise_for_status()
            held = server.post("/reviews/claim", reviewer="a", id=left)

            assert f"Cases: {REVIEWED}; labelled by the truth: 10" in run("service.export", "cases", "cases.csv")
            fit.main(["--data", "digits", "--data", "cases.csv", "--epochs", "5", "--store", "models"])
            assert set(versions) == {1}
            run("model_store", "promote", "default@2", "--store", "models")
            eventually(lambda: set(versions[-60:]) == {2} or any(sender.done() for sender in senders), 60)
        finally:
            stop.set()
        for sender in senders:
            sender.result()

        assert versions[-1] == 2
        assert server.get("/stats")["requests"] == len(images) + len(versions)
        server.post(f"/reviews/{left}/answer", lease=held["lease"], label="7")
        decision = server.get(f"/decisions/{left}")
        assert (decision["model"]["version"], decision["answered_by"], decision["label"]) == (1, "expert", "7")

    # The cases that were digits' own test rows didn't come back to be trained on.
    replayed = np.isin([waiting[case] for case in reviewed], digits.rows("test")).sum()
    assert f"\n{replayed} exported cases repeat" in capsys.readouterr().out
    first, second = (Store("models").open(f"default@{version}").manifest for version in (1, 2))
    assert (second.classes, second.held_out.rows) == (first.classes, first.held_out.rows)
    assert first.checksums != second.checksums
