"""What each release promised, and what users stored with it, still holds. `record.py` makes a release's folder."""

import copy
import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import deferral
from model_store.store import Store
from service.accounting.shadow import LabelPair, ShadowTotals
from service.api.app import create_api
from service.ledger import Ledger, keys, learning, relays, shadows
from service.ledger.tables import file_values, metadata
from tests.kit.bundles import picture, row
from tests.kit.in_process import InProcess
from tests.kit.server import Server
from tests.releases.databases import load_dump
from tests.releases.facts import assert_holds
from tests.releases.surface import api_facts, breaks, flag_facts, python_facts

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/replies.json"))
# 0.2.0's interface holds all of 0.1.0's, so that has no record of its own.
INTERFACES = sorted(each.parent for each in Path(__file__).parent.glob("*/openapi.json"))
# Broken on purpose, each with its upgrade step in CHANGELOG.md.
ANNOUNCED = ("properties model properties label type = string",)  # A blank bundle's is null.


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "release"))


def read(path):
    return json.loads(path.read_text())


def assert_whole_and_working(release, database):
    recorded = read(release / "replies.json")
    with InProcess(release, "--database", database) as server:
        assert server.http.get("/stats").status_code == 401
        server.http.headers["authorization"] = f"Bearer {recorded['key']}"
        for path, before in recorded["replies"].items():
            assert_holds(server.get(path), before)
        assert server.metric("deferral_webhooks_undelivered") == 3

        waiting = picture(0.4, label=2)
        retried, new = server.predict(waiting, {"idempotency-key": "2"}), server.predict(picture(0.2))
        assert f"/decisions/{retried['id']}" in recorded["replies"]
        claims = [server.review("fox")["id"] for _ in range(4)]
        assert (claims[0], claims[-1]) == (retried["id"], new["id"])
        assert server.http.get(f"/reviews/{retried['id']}/input").is_success
        assert server.get("/stats")["pending"] == 0


def move(*urls):
    return subprocess.run([sys.executable, "-m", "service.move", *urls], capture_output=True, text=True)


def rows(url):
    with closing(Ledger(url)) as ledger, ledger.read() as transaction:
        return {name: set(transaction.connection.execute(table.select())) for name, table in metadata.tables.items()}


@pytest.mark.parametrize("release", INTERFACES, ids=lambda folder: folder.name)
def test_routes_and_their_fields_are_kept(release):
    found = breaks(api_facts(read(release / "openapi.json")), api_facts(create_api().openapi()))
    assert [fact for fact in found if not fact.endswith(ANNOUNCED)] == []


@pytest.mark.parametrize("release", INTERFACES, ids=lambda folder: folder.name)
def test_commands_flags_and_the_python_api_are_kept(release):
    before = [fact for name in ("flags.txt", "python.txt") for fact in (release / name).read_text().splitlines()]
    assert breaks(before, [*flag_facts(), *python_facts()]) == []


@pytest.mark.parametrize(
    ("load", "breaking"),
    [
        (lambda name="default", *, store=None, device="auto", new=1: None, False),
        (lambda name="default", *, store=None, device="auto", new: None, True),
        (lambda name="default", *, folder=None, device="auto": None, True),
        (lambda name="other", *, store=None, device="auto": None, True),
        (lambda store=None, name="default", *, device="auto": None, True),
    ],
)
def test_a_changed_function_is_told_from_an_extended_one(load, breaking, monkeypatch):
    before = list(python_facts())
    monkeypatch.setattr("deferral.api.load", load)
    assert deferral.load is load
    assert bool(breaks(before, python_facts())) == breaking


@pytest.mark.parametrize(
    ("change", "breaking"),
    [
        (lambda api: api["paths"].pop("/stats"), True),
        (lambda api: api["components"]["schemas"]["DecisionReply"]["properties"].pop("gain"), True),
        (lambda api: api["paths"]["/predict"]["post"]["parameters"][0].update(required=True), True),
        (
            lambda api: api["paths"]["/model"]["get"].update(parameters=[{"name": "a", "in": "", "required": True}]),
            True,
        ),
        (lambda api: api["components"]["schemas"]["DecisionReply"]["required"].append("new"), False),
        (lambda api: api["paths"].update({"/new": api["paths"]["/reviews/{id}/answer"]}), False),
    ],
)
def test_the_comparison_tells_a_break_from_an_addition(change, breaking):
    before = read(INTERFACES[0] / "openapi.json")
    change(now := copy.deepcopy(before))
    assert bool(breaks(api_facts(before), api_facts(now))) == breaking


def test_bundles_open_and_score_the_same(release):
    assert Store(release / "models").open("default").manifest.classes == ("cat", "dog", "fox")
    with InProcess(release, "--model", "rows") as server:
        reply = server.predict(row(0.25, 0.75, label=1))
    assert (reply["model"]["label"], reply["gain"]) == ("dog", 0.5)


def test_a_sqlite_database_opens_whole(release):
    assert_whole_and_working(release, f"sqlite:///{release}/ledger.db")


def test_a_postgresql_database_opens_whole(release, postgresql):
    assert_whole_and_working(release, load_dump(postgresql, release / "ledger.sql"))


def test_a_sqlite_database_moves_to_postgresql_whole_once_and_only_when_stopped(release, postgresql):
    source, target = f"sqlite:///{release}/ledger.db", postgresql.new_database()
    with Server(release, "--database", source) as server:
        assert "stop the service" in move(source, target).stderr
        assert server.get("/readyz") == {"status": "ok"}
    with closing(Ledger(source)) as ledger, ledger.write() as transaction:  # For the tables that a release left empty.
        shadows.choose(transaction, "default@2", None)
        shadows.append(
            transaction, 1, [LabelPair("id", "cat", "dog", True)], {1: ShadowTotals(scored=1, shadow_cost=0.5)}
        )
        shadows.clear(transaction)
        keys.set_quota(transaction, "shop", keys.Quota(min_c0=0.1))
        transaction.connection.execute(file_values.insert().values(expert="former", price=1))
        learning.set_lease(transaction, learning.LearnerLease("", 0, "{}"))
        transaction.delta.by_goal[0, 1].requests += 1
        relays.add(transaction, [relays.RelayRow("failed", "failed", "", "", "[]", 1, 0)])
    assert "there is no database" in move(f"{source}x", target).stderr
    assert move(source, target).returncode == 0
    assert rows(target) == rows(source)
    assert all(rows(source).values())
    assert "already in use" in move(source, target).stderr
    assert_whole_and_working(release, target)
