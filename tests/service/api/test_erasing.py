import itertools
import random
import re
import shutil
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from model_store.inputs import KINDS, Input
from service.ledger import Ledger, Leftovers, caps, decisions, inputs, keys
from service.ledger.schema import prepare
from service.ledger.tables import metadata
from service.scheduling.clock import DAY
from tests.kit.bundles import EASY, HARD, publish_text
from tests.kit.decisions import answered_by_model
from tests.kit.server import eventually
from tests.kit.webhooks import sending_to, verified

ERASE = "/decisions/erase"


def rows(ledger):
    """Every row of every table, as text."""
    with ledger.read() as transaction:
        found = [row for table in metadata.sorted_tables for row in transaction.connection.execute(table.select())]
    return str(found)


def on_disk(folder):
    """Read by another process: closing the file in this one would drop the locks that SQLite holds on it."""
    return subprocess.run(["cat", *folder.glob("ledger.db*")], capture_output=True, check=True).stdout


def ask(server, secret, reference, **options):
    sent = {"text": f"{secret} is the input " * 300, "context": {"name": secret}, "reference": reference}
    return server.predict(sent, {"idempotency-key": reference}, **options)["id"]


@pytest.fixture
def texts(store):
    shutil.rmtree(store)
    publish_text(store)


@pytest.mark.usefixtures("texts")
def test_nothing_of_a_customer_is_left_and_the_bill_is_whole(serve, ledger, key, peer, tmp_path):
    peer.respond = lambda _: (500, {})
    admin, server = key("ada", "admin"), serve("--keep-inputs", "all", env=sending_to(peer))
    server.http.headers.update(admin)
    server.set_policy(price=2)
    answered, claimed = (ask(server, "SECRET", f"SECRET/{n}") for n in range(2))
    easy, other = ask(server, "SECRET", "SECRET/2", c0=1), ask(server, "OTHER", "OTHER/0")
    first, second = (server.post("/reviews/claim", reviewer="ada") for _ in range(2))
    server.post(f"/reviews/{answered}/answer", lease=first["lease"], label="dog", note="a SECRET note")
    before = server.get(f"/decisions/{answered}")
    with ledger.read() as transaction:
        request_hash, kept = decisions.get(transaction, easy).request_hash, inputs.size(inputs.get(transaction, other))

    counts = {"erased": 3, "inputs": 3, "cancelled": 1, "copies_remain": False}
    assert server.post(ERASE, reference_prefix="SECRET/", dry_run=True) == counts | {"dry_run": True}
    assert (server.get("/reviews/queue")["open"], request_hash in rows(ledger)) == (2, True)
    assert server.post(ERASE, reference_prefix="SECRET/") == counts | {"dry_run": False}

    left = rows(ledger) + (on_disk(tmp_path).decode("latin-1") if ledger.name.startswith("sqlite") else "")
    assert ("SECRET" in left + server.log, request_hash in left, "OTHER is the input" in left) == (False, False, True)
    assert server.get(f"/decisions/{answered}") == before | {"reference": None}
    assert server.get("/stats")["money"].items() >= {"spent": 2, "committed": 2}.items()
    with ledger.read() as transaction:
        assert caps.QuotaUsage(transaction, "ada", keys.Quota()).stored_bytes == kept
    assert server.get(f"/decisions/{claimed}")["reason"] == "cancelled"
    late = server.http.post(f"/reviews/{claimed}/answer", json={"lease": second["lease"], "label": "dog"})
    assert (late.status_code, server.review("cat")["id"]) == (409, other)

    def told():
        events = [verified(call)["data"] for call in peer.calls]
        return {each["id"] for each in events if each["reference"] is None} == {answered, claimed}

    eventually(told)


def test_only_what_is_named_is_erased(serve, key):
    admin, shop, server = key("ada", "admin"), key("shop", "client"), serve()
    server.http.headers.update(admin)
    names = ["a_%1", "A_%1", "ab%1", "a_b1", "é 1", "é1", "12", "123", None]
    ids = [server.predict(EASY, reference=each or "")["id"] for each in names]
    server.http.post("/predict/batch?reference=many", files=[("file", HARD)] * 256).raise_for_status()
    assert server.http.post(ERASE, json={"ids": ids}, headers=shop).status_code == 403
    for refused in ({}, {"ids": []}, {"reference_prefix": ""}, {"ids": ids, "references": ["12"]}, {"references": "1"}):
        assert server.http.post(ERASE, json=refused).status_code == 422
    for wanted in ({"reference_prefix": "a_%"}, {"reference_prefix": "é "}, {"references": [12, "none"]}):
        assert server.post(ERASE, **wanted)["erased"] == 1
    assert server.post(ERASE, ids=[ids[-1], ids[-1], "none"])["erased"] == 1
    assert server.post(ERASE, references=["many", *(f"{n:0200}" for n in range(999))])["cancelled"] == 256
    left = [server.get(f"/decisions/{each}")["reference"] for each in ids]
    assert left == [None, "A_%1", "ab%1", "a_b1", None, "é1", None, "123", None]


@pytest.mark.parametrize(("status", "answered_by", "spent"), [(200, "expert", 2), (400, "fallback", 0)])
def test_a_call_on_its_way_is_billed_and_nobody_is_asked_after_it(serve, ledger, peer, status, answered_by, spent):
    erased = threading.Event()
    peer.respond = lambda _: (erased.wait(20) and status, {"label": "dog"})
    server = serve("--expert", peer.url, "--on-expert-failure", "queue")
    server.set_policy(price=2)
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(server.predict, HARD, reference="SECRET")
        eventually(lambda: peer.calls)
        assert server.post(ERASE, references=["SECRET"])["inputs"] == 1
        erased.set()
        assert reply.result()["answered_by"] == answered_by
    assert (server.get("/stats")["money"]["spent"], server.get("/reviews/queue")["open"]) == (spent, 0)
    assert "SECRET" not in rows(ledger)


@pytest.mark.process
@pytest.mark.databases("sqlite")
@pytest.mark.usefixtures("texts")
def test_no_byte_is_left_while_several_workers_go_on_deciding(serve, tmp_path):
    server, done = serve("--workers", 2), threading.Event()

    def traffic(name):
        for n in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            ask(server, "OTHER", f"{name}/{n}")

    with ThreadPoolExecutor(4) as threads:
        others = [threads.submit(traffic, name) for name in "ab"]
        try:
            list(threads.map(lambda n: ask(server, "SECRET", f"SECRET/{n}"), range(30)))
            assert b"SECRET" in on_disk(tmp_path)
            assert server.post(ERASE, reference_prefix="SECRET/")["copies_remain"] is False
            assert b"SECRET" not in on_disk(tmp_path)
        finally:
            done.set()
    assert [each.result() for each in others] == [None, None]


@pytest.mark.databases("sqlite")
def test_the_copies_that_rows_left_as_they_moved_between_pages_go_too(serve, ledger, tmp_path):
    """Overwriting what is deleted misses a few of these."""
    draw = random.Random(0)
    with ledger.write() as transaction:
        made = [answered_by_model(transaction.now, reference=f"<{draw.random()}>") for _ in range(3000)]
        decisions.insert(transaction, made)
        inputs.insert(transaction, {d.id: Input(KINDS["text"], d.reference * draw.randint(1, 20)) for d in made})
    server, gone = serve(), [each.reference for each in draw.sample(made, 2000)]
    for some in (gone[:1000], gone[1000:]):
        server.post(ERASE, references=some)
    assert set(re.findall(r"<[-.e\d]+>", on_disk(tmp_path).decode("latin-1"))).isdisjoint(gone)


@pytest.mark.databases("sqlite")
@pytest.mark.usefixtures("texts")
def test_the_reply_says_when_a_long_read_keeps_copies(serve, ledger, tmp_path, monkeypatch):
    monkeypatch.setattr("service.api.erasing._WAL_TRIES", 1)
    server = serve()
    secret = ask(server, "SECRET", "SECRET")
    with ledger.read() as export:
        decisions.get(export, secret)
        assert server.post(ERASE, references=["SECRET"])["copies_remain"] is True
        assert (server.predict({"text": "hello"})["label"], b"SECRET" in on_disk(tmp_path)) == ("cat", True)
    again = server.post(ERASE, references=["SECRET"])
    assert (again["erased"], again["copies_remain"], b"SECRET" in on_disk(tmp_path)) == (0, False, False)


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("flag", ["--keep-inputs-days", "--keep-decisions-days"])
def test_an_expired_input_leaves_the_file_and_its_wal(serve, ledger, tmp_path, flag):
    with ledger.write() as transaction:
        assert transaction.connection.exec_driver_sql("PRAGMA secure_delete").scalar() == 1
        decisions.insert(transaction, [old := answered_by_model(transaction.now - 9 * DAY)])
        inputs.insert(transaction, {old.id: Input(KINDS["text"], "SECRET " * 3000)})
    assert b"SECRET" in on_disk(tmp_path)
    serve(flag, 7)
    eventually(lambda: b"SECRET" not in on_disk(tmp_path))


def test_an_older_releases_file_loses_what_was_deleted_in_it_and_is_closed_to_others(tmp_path):
    file = shutil.copyfile(Path(__file__).parents[2] / "releases/0.2.0/ledger.db", tmp_path / "ledger.db")
    file.chmod(0o644)
    Path(f"{file}-lock").touch(0o644)
    with closing(sqlite3.connect(file)) as old:  # It stays open, as after a kill, so the -wal and -shm are there.
        old.executescript(
            f"""PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF;
            UPDATE inputs SET context = '{"SECRET " * 9000}'; PRAGMA wal_checkpoint; UPDATE inputs SET context = NULL"""
        )
        assert b"SECRET" in on_disk(tmp_path)
        (name,) = old.execute("SELECT model FROM identity").fetchall()[0]
        with closing(Ledger(f"sqlite:///{file}")) as ledger:
            prepare(ledger, name)
            assert (b"SECRET" in on_disk(tmp_path), ledger.empty_wal()) == (False, Leftovers(0))
            assert [each.stat().st_mode & 0o777 for each in tmp_path.glob("ledger.db*")] == [0o600] * 4
