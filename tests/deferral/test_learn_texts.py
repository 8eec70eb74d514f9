"""From a blank bundle that guesses, through two refits, behind a running service."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from deferral import learn
from model_store.store import Store
from tests.kit.language_models import FILLERS, TOPICS
from tests.kit.peer import Peer
from tests.kit.server import ForkedServer, eventually
from training import fit

CLASS_OF = {word: name for name, words in TOPICS.items() for word in words}


@pytest.mark.slow
def test_refits_keep_the_encoder_and_learn_every_case(tmp_path, monkeypatch, capsys, tiny_hub):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    chance, store = random.Random(0), Store("models")
    (tmp_path / "classes.csv").write_text("class,description\ncard,my pin\nloan,a debt\napp,\n")
    fit.main(["--classes", "classes.csv", "--input", "text"])

    def text(word):
        return {"text": " ".join([word, word, *chance.choices(FILLERS, k=4)])}

    def respond(call):
        return 200, {"label": CLASS_OF[json.loads(call.body)["text"].split()[0]]}

    with Peer(respond) as peer, ForkedServer(tmp_path, "--expert", peer.url, "--keep-inputs", "consulted") as service:

        def learnt_from(count, *classes):
            for _ in range(count):
                service.predict(text(chance.choice(TOPICS[chance.choice(classes)])))
            eventually(lambda: service.get("/stats")["money"]["consultations"] == service.get("/stats")["requests"])
            capsys.readouterr()
            learn.main([])
            return capsys.readouterr().out

        service.set_policy(audit_rate=1)
        assert "Comparing candidates" not in learnt_from(100, "card", "loan")
        eventually(lambda: service.get("/model")["version"] == 2)
        blank, second = (store.open(f"default@{each}").manifest for each in (1, 2))
        assert (second.recipe["arch"], second.fitted_rows.learnt) == (blank.recipe["guessed_by"], 100)
        assert second.recipe["data"]["descriptions"] == {"card": "my pin", "loan": "a debt"}
        assert service.predict(text("rate"), dry_run=True)["label"] == "loan"

        learnt_from(100, "app", "card")
        eventually(lambda: service.get("/model")["version"] == 3)
        assert service.predict(text("crash"), dry_run=True)["label"] == "app"

    # The encoder read every case, and the cache has only its graph.
    databases = list((tmp_path / "cache/embeddings").iterdir())
    assert databases
    for path in databases:
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("SELECT count(*) FROM kept").fetchone() == (0,)
    assert len(list((tmp_path / "cache/arrays").iterdir())) == 1
    assert [
        word for word in ("chip", "login", "crash") if word in store.open("default").manifest.model_dump_json()
    ] == []
