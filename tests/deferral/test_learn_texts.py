"""From a blank bundle that guesses, through a comparison of candidates, behind a running service."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from deferral import learn
from model_store.store import Store
from tests.kit.peer import Peer
from tests.kit.server import Server, eventually
from training import fit

# The tiny encoder knows none of these words, so only a candidate with a tokenizer of its own can win.
WORDS = {"fruit": ["mango", "quince"], "metal": ["zinc", "cobalt"], "bird": ["wren", "osprey"]}
CLASS_OF = {word: name for name, words in WORDS.items() for word in words}


@pytest.mark.slow
def test_the_first_refit_compares_and_the_next_fits_only_the_winner(tmp_path, monkeypatch, capsys, tiny_hub):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    chance, store = random.Random(0), Store("models")
    (tmp_path / "classes.csv").write_text("class,description\nfruit,my card\nmetal,a loan\nbird,\n")
    fit.main(["--classes", "classes.csv", "--input", "text", "--time-limit", "500", "--max-latency-ms", "900"])

    def text(word):
        return {"text": " ".join([word, *("".join(chance.choices("gjkvx", k=5)) for _ in range(3))])}

    def respond(call):
        return 200, {"label": CLASS_OF[json.loads(call.body)["text"].split()[0]]}

    with Peer(respond) as peer, Server(tmp_path, "--expert", peer.url, "--keep-inputs", "consulted") as service:

        def learnt_from(count, *classes):
            for _ in range(count):
                service.predict(text(chance.choice(WORDS[chance.choice(classes)])))
            eventually(lambda: service.get("/stats")["money"]["consultations"] == service.get("/stats")["requests"])
            capsys.readouterr()
            learn.main([])
            return capsys.readouterr().out

        service.set_policy(audit_rate=1)
        assert "Comparing candidates, for up to 500 s" in learnt_from(200, "fruit", "metal")
        eventually(lambda: service.get("/model")["version"] == 2)
        blank, second = (store.open(f"default@{each}").manifest for each in (1, 2))
        assert second.checksums["tokenizer.json"] != blank.checksums["tokenizer.json"]
        assert second.recipe["comparison"]["given"]["max_latency_ms"] == 900
        assert second.recipe["data"]["descriptions"] == {"fruit": "my card", "metal": "a loan"}
        assert service.predict(text("zinc"), dry_run=True)["label"] == "metal"

        said = learnt_from(120, "bird")
        assert "were compared for default@2, so only the winner is fitted" in said
        eventually(lambda: service.get("/model")["version"] == 3)
        assert service.predict(text("wren"), dry_run=True)["label"] == "bird"

    # The encoder read every case, and the cache has only its graph.
    databases = list((tmp_path / "cache/embeddings").iterdir())
    assert databases
    for path in databases:
        with closing(sqlite3.connect(path)) as database:
            assert database.execute("SELECT count(*) FROM kept").fetchone() == (0,)
    assert len(list((tmp_path / "cache/arrays").iterdir())) == 1
    assert [word for word in CLASS_OF if word in store.open("default").manifest.model_dump_json()] == []
