import inspect
import threading
from contextlib import closing
from dataclasses import fields
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from deferral_client import AsyncClient, Client, Decision, ServiceError, calls, replies
from service.api import decisions
from service.api.callers import create_key
from service.ledger import Ledger
from tests.kit.bundles import EASY, HARD, ROW, publish, publish_text


def test_a_decision_is_typed_and_a_refusal_says_why(serve, connect):
    server = serve()
    client = connect(server.url)
    decision = client.predict(image=HARD, reference="a&b #1", c0=0.2)
    assert (decision.status, decision.reference, decision.c0, decision.model.label) == ("pending", "a&b #1", 0.2, "cat")
    assert (decision.consultations[0].c0, decision.cost.realized, decision.answered_at) == (0.2, None, None)
    assert abs(datetime.now(UTC) - decision.created_at) < timedelta(minutes=5)
    assert decision.raw == server.get(f"/decisions/{decision.id}")
    assert client.predict(image=HARD, dry_run=True).dry_run
    assert client.set_truth(client.predict(image=EASY), "dog").cost.realized == 1
    assert client.stats()["requests"] == 2
    with pytest.raises(ServiceError, match=r"422: .*not an image"):
        client.predict(image=b"nothing")
    for odd in ("..", "../policy", f"{decision.id}?x"):
        with pytest.raises(ServiceError, match="404"):
            client.decision(odd)


def test_a_bad_input_of_a_batch_fails_alone(serve, connect):
    client = connect(serve().url)
    easy, bad, hard = client.predict_batch([{"image": EASY, "reference": 7}, {"image": b"no"}, {"image": HARD}])
    assert (easy.label, easy.reference, bad.status, hard.status) == ("cat", "7", 422, "pending")
    assert client.predict_batch([]) == []


def test_a_context_a_note_the_likeliest_classes_and_truth_by_reference_pass_through(serve, connect):
    server = serve()
    client = connect(server.url)
    decision = client.predict(image=HARD, reference="a", context={"box": 3}, top=2)
    assert [each.label for each in decision.model.top] == ["cat", "dog"]
    client.answer(case := client.claim(reviewer="ann"), "dog", note="Blurred")
    assert (case.context, server.get(f"/reviews/{case.id}/history")[0]["note"]) == ({"box": 3}, "Blurred")
    results = client.set_truths(dict.fromkeys([*map(str, range(1000)), "a"], "fox"))
    assert (results["a"], results["999"].status, client.decision(decision.id).truth) == ([decision.id], 404, "fox")


def test_features_may_come_from_numpy(tmp_path, serve, connect):
    publish(tmp_path / "models", spec=ROW)
    client = connect(serve().url)
    features = {"confidence": np.float32(0.25), "expert_accuracy": 0.75, "class": np.int64(1)}
    assert client.predict(features=features).gain == 0.5
    assert client.case_input(client.claim(reviewer="ann")) == {"features": features}
    with pytest.raises(ServiceError, match="500"):  # The service took it as missing, which this model can't score.
        client.predict(features=features | {"confidence": np.float32("nan")})


def test_a_text_arrives_as_it_was(tmp_path, serve, connect):
    publish_text(tmp_path / "models")
    server = serve("--keep-inputs", "all")
    decision = connect(server.url).predict(text='{"café": 猫}')
    assert server.get(f"/decisions/{decision.id}/input") == {"text": '{"café": 猫}'}


def test_a_wait_ends_with_the_answer_or_at_its_time(serve, connect):
    server = serve()
    client = connect(server.url)
    decision = client.predict(image=HARD)
    assert client.wait(decision, seconds=0.05).status == "pending"
    (reviewer := threading.Timer(0.2, server.review, ["dog"])).start()
    assert client.wait(decision.id, seconds=30).label == "dog"
    reviewer.join()


def test_a_case_is_worked_to_each_of_its_ends(serve, connect):
    client = connect(serve().url)
    first, second = (client.predict(image=HARD).id for _ in range(2))
    case = client.claim(reviewer="ann")
    assert (case.id, case.classes, client.queue()["taken"]) == (first, ("cat", "dog", "fox"), 1)
    assert client.case_input(case).startswith(b"\x89PNG")
    assert client.renew(case).expires_at > case.expires_at
    client.release(case)
    client.skip(client.claim(reviewer="ann"))
    client.mark_unanswerable(client.claim(reviewer="ann"))
    assert (client.claim(reviewer="ann"), client.decision(second).answered_by) == (None, "fallback")
    again = client.claim(reviewer="ann", skipped=True)
    with pytest.raises(ServiceError) as refused:
        client.renew(case)
    assert (refused.value.status, refused.value.reason) == (409, "replaced")
    client.answer(again, "dog")
    client.correct(again, "fox")
    assert client.decision(first).label == "fox"


def test_cases_are_cancelled_by_filter(serve, connect):
    client = connect(serve().url)
    made = [client.predict(image=HARD, reference=each) for each in ("a", "b", "b", "c")]
    for nothing in ({}, {"ids": []}):
        with pytest.raises(ServiceError, match="422"):
            client.cancel_cases(**nothing)
    assert client.cancel_cases(since=made[0].created_at, dry_run=True) == 4
    assert client.cancel_cases(until=made[0].created_at) == 0
    assert (client.cancel_cases(reference="b"), client.cancel_cases(ids={made[0].id})) == (2, 1)
    assert [client.decision(each.id).answered_by for each in made] == [*["fallback"] * 3, None]
    assert client.cancel_cases(all=True) == 1


def test_the_policy_is_tried_changed_and_put_back(serve, connect):
    client = connect(serve().url)
    client.predict(image=HARD)
    before = client.policy()
    assert client.preview_policy(c0=0.9)["proposed"]["deferral_rate"] == 0
    assert client.change_policy(c0=0.9, max_deferral_rate=0.5)["max_deferral_rate"] == 0.5
    assert client.change_policy(max_deferral_rate=None)["max_deferral_rate"] is None
    with pytest.raises(ServiceError, match="409"):
        client.change_policy(c0=0.5, if_version=before["version"])
    assert client.roll_back_policy(before["version"])["c0"] == before["c0"] != 0.9


def test_a_key_is_given_or_comes_from_the_environment(tmp_path, serve, connect, monkeypatch):
    server = serve("--database", database := f"sqlite:///{tmp_path}/ledger.db")
    with closing(Ledger(database)) as ledger, ledger.write() as transaction:
        key = create_key(transaction, "shop", "client")
    assert connect(server.url, key).model()["name"] == "default"
    with pytest.raises(ServiceError, match="401"):
        connect(server.url).model()
    monkeypatch.setenv("DEFERRAL_KEY", f"{key}\n")
    assert connect(server.url).predict(image=EASY).label == "cat"


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (Decision, decisions.DecisionReply),
        (replies.ModelAnswer, decisions.ModelAnswer),
        (replies.Consultation, decisions.ConsultationReply),
        (replies.Cost, decisions.DecisionCost),
    ],
)
def test_a_decision_has_every_field_that_the_service_describes(ours, theirs):
    assert {each.name for each in fields(ours)} - {"raw"} == set(theirs.model_fields)


def test_both_clients_have_every_call():
    own = [name for name, each in inspect.getmembers(calls, inspect.isgeneratorfunction) if not name.startswith("_")]
    for kind in (Client, AsyncClient):
        assert {name: getattr(kind, name).__wrapped__.__name__ for name in own} == {name: name for name in own}


def test_a_customers_data_is_erased(serve, connect):
    client = connect(serve().url)
    made = [client.predict(image=HARD, reference=each) for each in ("a/1", "a/2", 7)]
    with pytest.raises(TypeError, match="a list"):
        client.erase(references="77")
    assert client.erase(reference_prefix="a/", dry_run=True)["erased"] == 2
    assert (client.erase(references={7})["cancelled"], client.erase(ids=[made[0].id])["inputs"]) == (1, 1)
    assert [client.decision(each.id).reference for each in made] == [None, "a/2", None]
