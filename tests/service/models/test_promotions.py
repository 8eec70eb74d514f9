import gc
import os
import signal
import weakref

import pytest

from model_store.inputs import ImageSpec
from model_store.store import Store
from service.experts.dispatcher import Dispatcher
from service.models.pace import RuntimeOptions
from service.models.promotions import ServedModel
from service.policy.team import Handover, Member, Team
from tests.kit.bundles import EASY, HARD, publish
from tests.kit.forked import run_module
from tests.kit.server import eventually
from tests.kit.traffic import steady_traffic

pytestmark = pytest.mark.databases("sqlite")


def served(server):
    reply = server.predict(EASY, headers={"connection": "close"})
    return reply["model"]["version"], reply["label"]


def model_store(store, *arguments):
    run_module("model_store", *arguments, "--store", store).check_returncode()


@pytest.mark.process
def test_promotion_and_rollback_drop_no_request_and_leave_cases_answerable(serve, store):
    server = serve("--workers", 2)
    waiting = server.predict(HARD)
    publish(store, shift=1, spec=ImageSpec(height=6, width=6))
    with steady_traffic(server, EASY) as replies:
        model_store(store, "promote", "default@2")
        eventually(lambda: server.log.count("now serving default@2") == 2)
        assert served(server) == (2, "dog")
        assert server.review("fox")["id"] == waiting["id"]
        model_store(store, "rollback", "default")
        eventually(lambda: server.log.count("now serving default@1") == 2)
    assert served(server) == (1, "cat")
    assert {(reply["model"]["version"], reply["label"]) for reply in replies} == {(1, "cat"), (2, "dog")}
    assert [each["version"] for each in server.get("/stats")["versions"]] == [1, 2]


@pytest.mark.process
def test_a_version_that_cannot_serve_leaves_the_last_good_one_even_in_a_new_worker(serve, store):
    server = serve()
    publish(store, shift=1)
    Store(store).promote("default", 2)
    eventually(lambda: served(server) == (2, "dog"))

    publish(store, classes=("a", "b", "c"))
    Store(store).promote("default", 3)
    eventually(lambda: "classes differ" in str(server.get("/model")["warnings"]))
    damaged = publish(store).model_path
    damaged.chmod(0o644)
    damaged.write_bytes(b"half")
    (store / "default" / "promoted").write_text("1\n2\n3\n4\n")
    eventually(lambda: "default@4 is damaged" in str(server.get("/model")["warnings"]))
    assert served(server) == (2, "dog")

    os.kill(server.worker_pids()[0], signal.SIGKILL)
    eventually(lambda: "starting another" in server.log)
    assert served(server) == (2, "dog")


def test_an_expert_follows_its_own_promotions_and_a_pinned_model_does_not(serve, store):
    publish(store, "big")
    server = serve("--model", "default@1", "--expert", "model:big")
    for name in ("default", "big"):
        publish(store, name, shift=1)
        Store(store).promote(name, 2)
    eventually(lambda: server.predict(HARD)["label"] == "dog")
    assert served(server) == (1, "cat")


def test_a_class_is_the_same_however_a_version_spells_it(serve, store):
    server = serve()
    before = server.predict(EASY)
    publish(store, classes=("Cat", "Dog", "Fox"))
    Store(store).promote("default", 2)
    after = eventually(lambda: (reply := server.predict(EASY))["label"] == "Cat" and reply)
    for reply in (before, after):
        told = server.http.put(f"/decisions/{reply['id']}/truth", json={"label": "cat"}).json()
        assert (told["truth"], told["cost"]["realized"]) == ("Cat", 0)
    assert server.get("/stats")["accuracy"]["model"]["value"] == 1


def test_a_worker_holds_few_of_the_versions_that_it_has_served(store):
    first = Store(store).open("default")
    model = ServedModel(Store(store), "default", first, RuntimeOptions("cpu", 1, 1), "score")
    dispatcher, served = (
        Dispatcher(model, Team((Member("default", "queue", Handover.QUEUE),)), sends_webhooks=False),
        [],
    )
    for version in range(2, 32):
        Store(store).promote("default", publish(store).version)
        model.refresh()
        served.append((weakref.ref(model.bundle), weakref.ref(dispatcher.ranker(version))))
        Store(store).delete("default", version - 1)
    gc.collect()
    assert [sum(each() is not None for each in held) for held in zip(*served, strict=True)] == [3, 16]
    assert (model.classes_of(2), dispatcher.ranker(2)) == (first.manifest.classes, None)
