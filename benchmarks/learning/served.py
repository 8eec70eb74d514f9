"""The same loop through `deferral serve --learn`, with a mock chat server or a scripted reviewer as the expert."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.learning.stream import Run
from model_store.store import Store
from tests.kit.chat import completion
from tests.kit.peer import Peer
from tests.kit.server import Server, eventually
from training import fit

# The reviewer empties the queue after this many requests, so answers come late, as a team's do.
SHIFT = 100


def serve(stream, policy, folder, *, reviewed=False):
    answers, now, ids = np.array(stream.classes)[stream.answers].tolist(), 0, []
    with (
        tempfile.TemporaryDirectory(dir=folder) as home,
        Peer(lambda _: completion(json.dumps({"label": answers[now]}))) as llm,
    ):
        fit.main(["--classes", *stream.classes, "--input", "text", "--store", f"{home}/models"])
        Path(home, "experts.toml").write_text(f'[llm]\nkind = "llm"\nurl = "{llm.url}/v1"\nmodel = "recorded"\n')
        expert = () if reviewed else ("--experts", "experts.toml")
        with Server(home, "--learn", *expert) as service:
            service.set_policy(**policy.model_dump(include={"goal", "c0", "audit_rate"}))
            rounds = {}
            for now, text in enumerate(stream.texts):
                ids.append(service.predict({"text": text})["id"])
                if reviewed and (now % SHIFT == SHIFT - 1 or now == len(answers) - 1):
                    _review(service, dict(zip(ids, answers, strict=False)))
                if now % 20 == 19 and (last := _after_any_round(service, Store(f"{home}/models"))):
                    rounds[last["ended_at"]] = last["cases"], last["seconds"], last["outcome"]
            decisions = [service.get(f"/decisions/{each}") for each in ids]
            print("Rounds (cases, seconds, outcome):", *rounds.values())
            print("Its own estimate:", service.get("/stats/now")["goal"])
    labels = np.array([stream.classes.index(each["label"]) for each in decisions])
    return Run(labels, np.array([each["decision"] == "defer" for each in decisions]))


def _review(service, answers):
    for _ in range(service.get("/stats/now")["queue"]["open"]):
        claim = service.post("/reviews/claim", reviewer="scripted")
        service.post(f"/reviews/{claim['id']}/answer", lease=claim["lease"], label=answers[claim["id"]])


def _after_any_round(service, store):
    """Waits for a round that is due, since a real stream of this length would leave minutes between requests."""
    while True:
        learning = eventually(lambda: service.get("/stats/now")["learning"])
        assert learning["state"] != "failing", learning["message"]
        if learning["state"] == "waiting" and learning["new_cases"] < learning["cases_needed"]:
            eventually(lambda: service.get("/model")["version"] == store.promoted("default"), 120)
            return learning["last_round"]
        time.sleep(0.5)
