"""python -m tests.releases.every_ending VERSION CHECKOUT keeps a database in which decisions end in every way.

CHECKOUT is that release's code, which alone touches the database.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.kit.bundles import EASY, HARD
from tests.kit.peer import Peer
from tests.kit.server import Server, eventually
from tests.releases.databases import dump


def record(release, folder, env):
    shutil.copytree(release / "models", folder / "models")
    database = f"sqlite:///{folder}/ledger.db"

    def serve(*flags):
        return Server(folder, "--database", database, *flags, env=env)

    with serve("--expert", "none") as server:
        server.set_policy(price=0.25)
        _tell(server, server.predict(HARD), final_label="fox")
    with Peer(lambda _: (200, {"label": "dog"})) as peer:
        with serve("--expert", peer.url) as server:
            _tell(server, server.predict(HARD))
            peer.respond = lambda _: (500, {})
            _tell(server, server.predict(HARD))
        with serve("--expert", peer.url, "--on-expert-failure", "queue", "--max-cases", 1) as server:
            server.predict(HARD), server.predict(HARD), server.review("dog")
    with serve("--deadline-seconds", 0.1, "--max-cases", 2) as server:
        server.set_policy(audit_rate=1, price=2)
        server.http.post("/predict/batch", files=[("file", each) for each in (HARD, EASY, HARD)])
        eventually(lambda: server.get("/reviews/queue")["open"] == 0)
    with serve() as server:
        _tell(server, server.predict(EASY)), server.review("cat")
        server.set_policy(max_deferral_rate=0)
        _tell(server, server.predict(HARD)), server.review("dog")
        server.set_policy(max_deferral_rate=None)
        server.predict(HARD), _tell(server, server.predict(EASY))
        server.set_policy(max_consultations={"count": 0, "per": "day"})
        _tell(server, server.predict(HARD))
        replies = {path: server.get(path) for path in ("/decisions", "/stats")}
    (release / "every_ending.json").write_text(json.dumps(replies, indent=1) + "\n")
    dump(database, release / "every_ending.sql", env=env, cwd=folder)
    shutil.copy(folder / "ledger.db", release / "every_ending.db")


def _tell(server, decision, **more):
    server.http.put(f"/decisions/{decision['id']}/truth", json={"label": "dog", **more}).raise_for_status()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(__file__).with_name(sys.argv[1]), Path(scratch), {"PYTHONPATH": sys.argv[2]})
