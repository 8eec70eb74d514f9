"""Inputs get the same decisions, and add the same to every total, whether they come singly or in batches."""

import json
import random
from collections import defaultdict
from dataclasses import asdict

import numpy as np
import pytest
import sqlalchemy as sa

from service.accounting.totals import TotalsDelta
from service.goal.steering import Steering
from service.ledger import decisions, tables, totals
from service.ledger.schema import open_ledger
from service.policy.controller import Plan
from service.prediction import turns
from tests.kit.bundles import ROW, publish, publish_team, row, team_row

CAP = {"per": "month", "pace": "none"}
QUEUES = {"junior": {"kind": "queue", "c0": 0.05, "price": 1}, "senior": {"kind": "queue", "c0": 0.2, "price": 5}}
FULL = {name: its | {"max_cases": 5} for name, its in QUEUES.items()}
OWN = {name: its | {"kind": "none"} for name, its in QUEUES.items()}
# The experts, if there are several, and the policy.
SCENES = {
    "one expert": (None, {"audit_rate": 0.2}),
    "a rate": (None, {"max_deferral_rate": 0.2, "audit_rate": 0.1}),
    "a goal of agreement": (None, {"goal": {"agreement": 0.9}}),
    "a team": (QUEUES, {"costs": {"cat": {"dog": 3}}, "max_experts": 2}),
    "a cap": (QUEUES, {"max_consultations": CAP | {"count": 12}, "audit_rate": 0.3}),
    "a cap in money": (QUEUES, {"experts": {"senior": {"max_spend": CAP | {"amount": 20}}}}),
    "queues that fill": (FULL, {"audit_rate": 0.3}),
    "a paused expert": (QUEUES, {"experts": {"junior": {"paused": True}}, "audit_rate": 0.3}),
    "a goal of accuracy": (QUEUES, {"goal": {"accuracy": 0.9}}),
    "the caller's own experts": (OWN, {"goal": {"agreement": 0.9}}),
}
TIMES = {"id", "created_at", "answered_at", "deadline", "opened_at"}
SUMS = (tables.totals, tables.expert_totals, tables.goal_totals, tables.evidence)


def some_input(draw, for_a_team):
    if draw.random() < 0.03:
        return {"features": {"unknown": 1}}
    if for_a_team:
        sure = draw.uniform(0.4, 1)
        chances = draw.sample([sure, 0.7 * (1 - sure), 0.3 * (1 - sure)], 3)
        sent = team_row(*chances, junior=draw.uniform(0.5, 0.9), senior=draw.uniform(0.8, 0.99))
    else:
        confidence = draw.choices([draw.uniform(0.5, 1), 0, None], [30, 1, 1])[0]  # The last gives NaN.
        sent = row(confidence, draw.choice([0.8, 0.95, 1]), draw.randrange(3))
    return sent | ({"reference": f'"100%s", é {draw.random()}'} if draw.random() < 0.3 else {})


def flat(value, path=""):
    """Returns a document's scalars by their paths, without those that tell when it was made."""
    if path.endswith("/belief") and value:
        value = np.frombuffer(value, "<f4").tolist()
    if path.endswith("/gains") and isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: its for key, each in parts for at, its in flat(each, f"{path}/{key}").items()}
    return {path: value is None if path.rpartition("/")[2] in TIMES else value}


def all_time(rows):
    """Sums rows of totals by table, key and column."""
    sums = defaultdict(float)
    for table, each in rows:
        key = [each[column.name] for column in table.primary_key if column.name != "shard"]
        for column in table.c:
            if each["span"] == 0 and not column.primary_key:
                sums[table.name, *key, column.name] += each[column.name]
    return {key: amount for key, amount in sums.items() if abs(amount) > 1e-9}


def books(url, replies):
    """Returns what the ledger holds, having checked that it bears out the replies and its own totals."""
    with open_ledger(url) as ledger, ledger.read() as transaction:
        recorded = [each for each in replies if "id" in each and not each.get("dry_run")]
        stored = [decisions.get(transaction, each["id"]) for each in recorded]
        assert [each.document("m") for each in stored] == recorded
        read = transaction.connection.execute
        sums = all_time((table, each) for table in SUMS for each in read(sa.select(table)).mappings())
        cases = read(sa.select(tables.cases).order_by(tables.cases.c.number)).mappings().all()
        kept = dict(read(sa.select(tables.inputs.c.id, tables.inputs.c.content)).all())
    one_by_one = TotalsDelta()
    for each in stored:
        one_by_one.count(each)
    added = totals.additions(one_by_one)
    rows = [(each.table, dict(zip(each.columns, its, strict=True))) for each in added for its in each.values]
    assert sums == pytest.approx(all_time(rows))
    return flat([replies, [*map(asdict, stored)], [*map(dict, cases)], [kept.get(each.id) for each in stored]]) | sums


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.databases("sqlite")
def test_singly_and_in_batches_alike(serve, store, tmp_path, monkeypatch, scene):
    (experts, policy), flags = SCENES[scene], ["--model", "m"]
    if experts:
        publish_team(store, "m")
        lines = (f"{name}.{key} = {json.dumps(value)}" for name, its in experts.items() for key, value in its.items())
        (tmp_path / "experts.toml").write_text("\n".join(lines))
        flags += ["--experts", tmp_path / "experts.toml"]
    else:
        publish(store, "m", spec=ROW)
    # A real plan is made anew between batches, and so at other moments.
    monkeypatch.setattr(Steering, "plan", lambda _, __, now, ___: now.policy.goal and Plan(0.25, 0.1, 0.05))
    draw = random.Random(scene)
    options = [{}, {"c0": 0.3}, {"dry_run": True}, {"top": 2, "reference": "shared"}, {}]
    batches = [(each, [some_input(draw, experts) for _ in range(draw.randint(8, 24))]) for each in options]

    def decided(name, send):
        monkeypatch.setattr(turns, "random", random.Random(0))
        server = serve(*flags, "--database", url := f"sqlite:///{tmp_path}/{name}.db")
        server.set_policy(**policy)
        replies = [each for params, inputs in batches for each in send(server.http, params, inputs)]
        for each in replies:
            each["top"] = each.get("model", {}).pop("top", None)
        tops = flat([each.pop("top") for each in replies], "top")
        return books(url, replies) | tops

    def singly(http, params, inputs):
        for each in inputs:  # In a batch alone, an input's own reference wins.
            own = {name: value for name, value in params.items() if name not in each}
            yield http.post("/predict", params=own, json=each).json()

    def together(http, params, inputs):
        return http.post("/predict/batch", params=params, json={"inputs": inputs}).json()["results"]

    alone = decided("singly", singly)
    assert {"predict", "defer"} <= set(alone.values())
    # A run of the graph rounds by its size.
    close = {at: pytest.approx(its, 1e-5, 1e-6) if isinstance(its, float) else its for at, its in alone.items()}
    assert decided("together", together) == close


def test_a_batchs_rows_are_stored_as_they_were_replied(serve, store, database):
    publish_team(store, "m")
    server, draw = serve("--model", "m"), random.Random(0)
    server.set_policy(audit_rate=0.2)
    body = {"inputs": [some_input(draw, True) for _ in range(256)]}
    first, again = (server.http.post("/predict/batch", json=body, headers={"idempotency-key": "k"}) for _ in "12")
    assert first.json() == again.json()
    made = [each for each in first.json()["results"] if "id" in each]
    assert [each["id"] for each in made] == sorted({each["id"] for each in made})
    assert books(database, made)["totals", 0, 0, 1, "requests"] == len(made) > 200
