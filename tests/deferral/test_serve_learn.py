"""`serve --learn`, with real processes."""

import json
import os
import random
import signal
import subprocess
from pathlib import Path

from model_store.store import Store
from tests.kit.peer import Peer
from tests.kit.server import ForkedServer, eventually
from training import fit

WORDS = {"fruit": ["mango", "quince"], "metal": ["zinc", "cobalt"], "bird": ["wren", "osprey"]}
CLASS_OF = {word: name for name, words in WORDS.items() for word in words}


def learner_of(service):
    (worker,) = service.worker_pids()
    found = subprocess.run(["pgrep", "-P", str(worker)], capture_output=True, text=True).stdout.split()
    return int(found[0]) if found else None


def is_running(pid):
    return subprocess.run(["ps", "-o", "stat=", str(pid)], capture_output=True, text=True).stdout[:1] not in ("", "Z")


def test_a_blank_service_learns_by_itself_takes_a_new_class_and_a_rollback_holds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance, store = random.Random(0), Store("models")
    fit.main(["--classes", *WORDS, "--input", "text", "--head", "ngrams", "--c0", "0.3"])

    def text(word):
        return {"text": " ".join([word, *("".join(chance.choices("gjkvx", k=5)) for _ in range(3))])}

    def respond(call):
        return 200, {"label": CLASS_OF[json.loads(call.body)["text"].split()[0]]}

    env = {"DEFERRAL_LEARN": "1", "DEFERRAL_CACHE": str(tmp_path / "cache")}
    with Peer(respond) as peer, ForkedServer(tmp_path, "--expert", peer.url, env=env) as service:

        def learning():
            return service.get("/stats/now")["learning"]

        def send(count):
            # A round starts once 20 answers are in. If it read only some, the rest would start a second round, whose
            # end would pass for that of the next step. So the learner is held still until they have all come.
            os.kill(pid, signal.SIGSTOP)
            try:
                service.post("/predict/batch", inputs=[text(chance.choice(list(CLASS_OF))) for _ in range(count)])
                eventually(lambda: learning()["new_cases"] == count)
            finally:
                os.kill(pid, signal.SIGCONT)

        def round_after(step, *arguments):
            last = learning()["last_round"]
            step(*arguments)
            return eventually(lambda: (now := learning()["last_round"]) != last and now, 120)

        assert service.get("/policy")["audit_rate"] == 0.05
        assert eventually(learning)["message"] == "It has 0 of the 20 new answers that start a round."
        pid = eventually(lambda: learner_of(service))
        eventually(lambda: os.getpriority(os.PRIO_PROCESS, pid) == 19, 120)
        ended = round_after(send, 120)
        assert (ended["outcome"], ended["version"], ended["cases"]) == ("promoted", 2, 120), ended
        eventually(lambda: service.get("/model")["version"] == 2)
        assert service.predict(text("zinc"), dry_run=True)["label"] == "metal"
        assert Path(f"/proc/{pid}/oom_score_adj").read_text() == "1000\n"

        assert "120 that a rollback set aside" in round_after(store.roll_back, "default")["message"]
        assert "Version 2 was rolled back, so it leaves out all the answers given until" in learning()["message"]
        eventually(lambda: service.get("/model")["version"] == 1)
        ended = round_after(send, 110)
        assert (ended["version"], ended["cases"]) == (3, 110), ended
        eventually(lambda: "rolled back" not in learning()["message"])

        with_fish = ["--classes", *WORDS, "fish", "--input", "text", "--head", "ngrams", "--c0", "0.3", "--promote"]
        ended = round_after(fit.main, with_fish)
        assert (ended["version"], ended["cases"]) == (5, 110), ended
        assert "Left out: 120 that a rollback set aside." in ended["message"]
        assert "fish" in eventually(lambda: (now := service.get("/model"))["version"] == 5 and now)["classes"]
        assert service.predict(text("zinc"), dry_run=True)["decision"] == "predict"

        os.kill(pid, signal.SIGKILL)
        assert "its process ended" in eventually(lambda: (now := learning())["failures"] and now)["message"]
        assert service.predict(text("wren"), dry_run=True)["model"]["label"] == "bird"
        pid = eventually(lambda: (now := learner_of(service)) != pid and now)
        service.process.kill()
        eventually(lambda: not is_running(pid))
    eventually(lambda: not list(tmp_path.glob("deferral-draft-*")))
