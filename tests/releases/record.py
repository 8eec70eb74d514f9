"""python -m tests.releases.record VERSION keeps what today's code promises and stores, in a folder of that name.

What has been recorded is never recorded again. For a release that has its folder, this adds only what it lacks. Copy
tests/releases into a checkout of that release and run it there, so that everything comes from the release's own code.
"""

import json
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from service.api.callers import create_key
from service.ledger import Ledger
from tests.kit.bundles import ROW, picture, publish
from tests.kit.peer import Peer
from tests.kit.server import Server
from tests.kit.webhooks import sending_to
from tests.releases import bundles_and_chains
from tests.releases.databases import dump
from tests.releases.outputs import OBSERVERS
from tests.releases.surface import flag_facts, python_facts


def record(release, folder):
    publish(folder / "models", "rows", spec=ROW)
    publish(folder / "models")
    database = f"sqlite:///{folder}/ledger.db"
    with Peer(lambda _: (500, {})) as peer, Server(folder, "--database", database, env=sending_to(peer)) as server:
        with closing(Ledger(database)) as ledger, ledger.write() as transaction:
            key = create_key(transaction, "Zoë", "admin")
        server.http.headers["authorization"] = f"Bearer {key}"
        _write(release / "openapi.json", server.get("/openapi.json"))
        _write(release / "replies.json", {"key": key, "replies": _use(server)})
    shutil.copy(folder / "ledger.db", release)
    shutil.copytree(folder / "models", release / "models", copy_function=shutil.copyfile)
    (release / "flags.txt").write_text("\n".join(flag_facts()) + "\n")
    (release / "python.txt").write_text("\n".join(sorted(python_facts())) + "\n")
    dump(database, release / "ledger.sql")


def _use(server):
    """Leaves a row in every table, and gives the replies that must stay as they are."""
    server.set_policy(price=0.25, max_consultations={"count": 1000, "per": "month", "pace": "none"})
    ids = [server.predict(picture(0.4, label=n % 3), {"idempotency-key": str(n)})["id"] for n in range(4)]
    ids.append(server.predict(picture(0.96))["id"])
    server.set_policy(audit_rate=1)
    ids.append(server.predict(picture(0.96))["id"])
    server.set_policy(audit_rate=0)
    case = server.review("dog")
    server.post(f"/reviews/{case['id']}/correct", lease=case["lease"], label="fox")
    case = server.post("/reviews/claim")
    server.post(f"/reviews/{case['id']}/unanswerable", lease=case["lease"])
    for each in (ids[0], ids[4]):
        server.http.put(f"/decisions/{each}/truth", json={"label": "cat"}).raise_for_status()
    paths = [f"/decisions/{each}" for each in ids] + [f"/reviews/{ids[0]}/history", "/policy/history", "/stats"]
    return {path: server.get(path) for path in paths}


def _write(path, document):
    path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    if not (release := Path(__file__).with_name(sys.argv[1])).exists():
        release.mkdir()
        with tempfile.TemporaryDirectory() as scratch:
            record(release, Path(scratch))
    if not (release / "chains.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            bundles_and_chains.record(release, Path(scratch))
    for name, observe in OBSERVERS.items():
        if not (release / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                (release / name).write_text("\n".join(sorted(set(observe(Path(scratch))))) + "\n")
