"""Promotions that change the classes or the features, and their rollbacks."""

import csv
import json

import pytest

from model_store.inputs import Feature, RowSpec
from model_store.store import Store
from service.export.__main__ import main as export
from service.export.cases import export_newest_cases
from tests.kit.bundles import EASY, HARD, ROW, graph, picture, publish, publish_team, row, team_row
from tests.kit.chat import completion
from tests.kit.server import eventually

WITH_COW = ("cat", "cow", "dog", "fox")
WITH_AGE = RowSpec(features=(*ROW.features, Feature(name="Age")))
one_database = pytest.mark.databases("sqlite")


def follows(server, version):
    eventually(lambda: server.get("/model")["version"] == version)


def promote(server, bundle):
    Store(bundle.path.parents[1]).promote(bundle.name, bundle.version)
    follows(server, bundle.version)


def roll_back(server, store, name="default"):
    follows(server, Store(store).roll_back(name))


def restart(server):
    server.stop()
    server.start()


def truth(server, reply, label):
    return server.http.put(f"/decisions/{reply['id']}/truth", json={"label": label})


def now(server, reply):
    return server.get(f"/decisions/{reply['id']}")


def aged(age, **fields):
    return {"features": row(**fields)["features"] | {"age": age}}


def test_a_class_is_added_and_rolled_back_with_every_case_answerable(serve, store):
    second = publish(store, classes=WITH_COW)
    server = serve()
    old = [server.predict(HARD) for _ in range(2)]
    assert truth(server, old[0], "cow").status_code == 422  # Publishing changes nothing.
    promote(server, second)
    assert server.predict(picture(label=1))["label"] == "cow"
    assert server.get("/reviews/queue")["classes"] == list(WITH_COW)
    new = [server.predict(HARD) for _ in range(2)]
    claim = server.review("COW")
    server.review("dog")

    roll_back(server, store)
    assert server.predict(picture(label=1))["label"] == "dog"
    assert server.post(f"/reviews/{claim['id']}/answer", lease=claim["lease"], label="cow")["label"] == "cow"
    assert server.review("cow")["classes"] == list(WITH_COW)
    restart(server)
    assert server.review("cow")["classes"] == list(WITH_COW)
    assert [now(server, each)["label"] for each in old + new] == ["cow", "dog", "cow", "cow"]
    assert truth(server, server.predict(EASY), "cow").json()["cost"]["realized"] == 1
    assert truth(server, old[0], "owl").status_code == 422
    assert [each["version"] for each in server.get("/stats")["versions"]] == [1, 2]


def test_a_feature_is_added_and_rolled_back_with_every_request_taken_and_exported(serve, store, database, tmp_path):
    publish(store, "rows", spec=ROW)
    server = serve("--model", "rows")
    first = server.predict(row(0.3))
    assert server.http.post("/predict", json=aged(7)).status_code == 422
    promote(server, publish(store, "rows", spec=WITH_AGE))
    assert server.get("/model")["optional_features"] == ["Age"]
    for step in (lambda: None, lambda: restart(server), lambda: roll_back(server, store, "rows")):
        step()
        assert [server.predict(each)["label"] for each in (aged(7, label=1), row(label=1))] == ["dog", "dog"]
    restart(server)
    assert server.get("/model")["ignored_features"] == ["age"]
    second, _ = server.predict(aged(7, confidence=0.3)), server.predict(row(0.3))
    for wrong, cause in [({"class": 1}, "missing feature 'confidence'"), (row()["features"] | {"ag": 1}, "'ag'")]:
        assert cause in server.http.post("/predict", json={"features": wrong}).json()["detail"]

    assert server.get(f"/reviews/{first['id']}/input") == row(0.3)
    assert server.get(f"/reviews/{second['id']}/input") == aged(7, confidence=0.3)
    for _ in range(3):
        server.review("fox")
    export(["cases", str(tmp_path / "cases.csv"), "--database", database])
    with (tmp_path / "cases.csv").open(encoding="utf-8-sig") as file:
        assert [each["age"] for each in csv.DictReader(file)] == ["", "7", ""]


@one_database
def test_a_replica_that_lags_takes_the_new_class_and_feature_at_once(serve, store):
    publish(store, "rows", spec=ROW)
    lagging = serve("--model", "rows@1")
    publish(store, "rows", spec=WITH_AGE, classes=WITH_COW)
    Store(store).promote("rows", 2)
    reply = lagging.predict(aged(7, confidence=0.3))
    lagging.review("cow")
    assert (reply["model"]["version"], now(lagging, reply)["label"]) == (1, "cow")


@one_database
def test_a_case_keeps_its_own_classes_across_a_change_that_needs_a_restart(serve, store):
    server = serve()
    reply = server.predict(HARD)
    publish(store, classes=("cat", "dog", "vixen"))
    Store(store).promote("default", 2)
    eventually(lambda: "default@2 needs a restart" in str(server.get("/model")["warnings"]))
    assert truth(server, reply, "vixen").status_code == 422
    restart(server)
    assert server.review("fox")["classes"] == ["cat", "dog", "fox"]
    assert truth(server, server.predict(EASY), "fox").status_code == 422


@one_database
def test_a_version_that_cannot_take_a_gap_for_its_new_feature_is_refused(serve, store):
    publish(store, "rows", spec=ROW)
    server = serve("--model", "rows")
    reads_age = RowSpec(features=WITH_AGE.features[::-1])
    publish(store, "rows", spec=reads_age, model=graph(reads_age, ("cat", "dog", "fox")))
    Store(store).promote("rows", 2)
    eventually(lambda: "can't score a request without 'Age'" in str(server.get("/model")["warnings"]))
    assert server.predict(row())["model"]["version"] == 1


def test_costs_chains_and_the_preview_outlast_a_class_that_comes_and_goes(serve, store):
    publish_team(store, "team")
    server = serve("--model", "team")
    server.set_policy(c0=0.01, max_experts=2, combine=True, experts={"senior": {"c0": 0.1}})
    doubtful = team_row(0.55, 0.44, 0.01, junior=0.85, senior=0.9)
    plain, with_new_class = server.predict(doubtful), server.predict(doubtful)
    promote(server, publish_team(store, "team", classes=WITH_COW))
    costs = {"cow": {"cat": 9}, "dog": {"cat": 3}}
    assert server.http.patch("/policy", json={"costs": {"owl": {"cat": 2}}}).status_code == 422

    def answer(reply, label):
        claim = server.post("/reviews/claim", reviewer="a", id=reply["id"])
        server.post(f"/reviews/{reply['id']}/answer", lease=claim["lease"], label=label)
        return now(server, reply)

    # By the second version's positions, a dog would be read as a fox, and a cow as a dog.
    assert answer(plain, "dog")["label"] == "dog"
    ended = answer(with_new_class, "cow")
    assert (ended["label"], ended["answered_by"], len(ended["consultations"])) == ("cow", "expert", 1)

    server.set_policy(costs=costs)
    doubtful["features"]["cow"] = 0.0
    later = server.predict(doubtful)
    roll_back(server, store, "team")
    for step in (lambda: None, lambda: restart(server)):
        step()
        assert server.predict(doubtful, dry_run=True)["model"]["label"] == "dog"  # As its cost of 3 has it.
        assert "costs name 'cow', which team@1 lacks" in str(server.get("/model")["warnings"])
    assert server.set_policy(c0=0.02)["costs"] == server.set_policy(costs=costs)["costs"] == costs
    assert server.post("/policy/preview", c0=0.3)["requests"] == 3
    assert answer(later, "cow")["consultations"][0]["label"] == "cow"
    sure = server.predict(team_row(0.999, 0.0005, 0.0005))
    assert (sure["label"], truth(server, sure, "cow").json()["cost"]["realized"]) == ("cat", 9)


@one_database
def test_a_language_model_is_offered_the_classes_of_the_served_version(serve, store, peer, tmp_path):
    experts = tmp_path / "experts.toml"
    experts.write_text(f'[gpt]\nkind = "llm"\nurl = "{peer.url}"\nmodel = "small"\n')
    peer.respond = lambda call: completion('{"label": "cow"}')
    server = serve("--experts", experts)

    def asked():
        label, body = server.predict(HARD)["label"], json.loads(peer.calls[-1].body)
        offered = body["response_format"]["json_schema"]["schema"]["properties"]["label"]["enum"]
        assert ('"cow"' in body["messages"][0]["content"]) == ("cow" in offered)
        return label, offered

    promote(server, publish(store, classes=WITH_COW))
    assert asked() == ("cow", list(WITH_COW))
    roll_back(server, store)
    assert asked() == ("cat", ["cat", "dog", "fox"])
    experts.write_text(experts.read_text() + 'classes = { cow = "It moos." }\n')
    restart(server)
    assert asked() == ("cat", ["cat", "dog", "fox"])


@one_database
def test_a_url_may_answer_with_the_new_class(serve, store, peer):
    peer.respond = lambda call: (200, {"label": "cow"})
    server = serve("--expert", peer.url)
    assert server.predict(HARD)["answered_by"] == "fallback"
    promote(server, publish(store, classes=WITH_COW))
    assert server.predict(HARD)["label"] == "cow"


@one_database
def test_a_model_and_its_expert_may_each_be_promoted_first(serve, store):
    for name in ("rows", "big"):
        publish(store, name, spec=ROW)
    server = serve("--model", "rows", "--expert", "model:big")
    publish(store, "big", spec=WITH_AGE, classes=WITH_COW)
    Store(store).promote("big", 2)
    eventually(lambda: "big@2 fails when it answers 'cow'" in str(server.get("/model")["warnings"]))
    restart(server)
    assert [server.predict(row(0.3, label=each))["answered_by"] for each in (0, 1)] == ["expert", "fallback"]
    promote(server, publish(store, "rows", spec=WITH_AGE, classes=WITH_COW))
    assert server.predict(aged(7, confidence=0.3, label=1))["answered_by"] == "expert"

    promote(
        server, publish(store, "rows", spec=RowSpec(features=(*WITH_AGE.features, Feature(name="x"))), classes=WITH_COW)
    )
    Store(store).roll_back("big")
    eventually(lambda: "big@1 never answers 'cow'" in str(server.get("/model")["warnings"]))
    assert server.predict({"features": row(0.3, label=1)["features"] | {"x": 1}})["label"] == "dog"


@one_database
def test_cases_for_a_refit_have_that_versions_features_and_only_its_classes(serve, store, ledger, tmp_path):
    publish(store, spec=ROW, classes=WITH_COW)
    Store(store).promote("default", 2)
    server = serve()
    for label in ("cow", "dog"):
        server.predict(row(0.3))
        server.review(label)
    _, said = export_newest_cases(ledger, tmp_path / "cases.csv", publish(store, spec=WITH_AGE).manifest, ())
    assert "Left out: 1 with a class that only another version has." in said
    with (tmp_path / "cases.csv").open(encoding="utf-8-sig") as file:
        assert [(each["label"], each["Age"]) for each in csv.DictReader(file)] == [("dog", "")]
