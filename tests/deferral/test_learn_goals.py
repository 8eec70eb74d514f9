"""With goals, only a certified refit is promoted."""

import json
import random
import shlex
from dataclasses import replace
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from deferral import learn
from model_store.inputs import KINDS, Input
from model_store.runtime import Runtime
from model_store.store import Store
from service.ledger import decisions, inputs, policies
from service.ledger.schema import open_ledger
from service.policy.policy import Policy
from service.scheduling.clock import from_datetime
from tests.kit.decisions import answered_by_model, asking
from training import fit
from training.fitting.fitted_model import FittedModel
from training.learning.certification import confidence_of

URL = "sqlite:///ledger.db"
# A certificate may be wrong on a small share of samples, and the sample is drawn by ids, which start with their time.
# So the traffic has a fixed time, which must come after the first fit.
START = from_datetime(datetime(2200, 1, 1, tzinfo=UTC))


def traffic(count, seed):
    """The classes overlap near 0, and the expert is always right."""
    x, noise = np.random.default_rng(seed).normal(size=(2, count))
    return x, np.where(x + 0.3 * noise > 0, "yes", "no")


def record(count, seed, audit_rate, *, truth=True):
    """From a version that defers a fifth."""
    random.seed(seed)  # For the audits, and the rest of each id.
    made, sent, start = [], {}, START + 10_000 * seed
    for now, (x, label) in enumerate(zip(*traffic(count, seed), strict=True), start):
        decision = answered_by_model(now, label="yes", audit_probability=audit_rate)
        if abs(x) < 0.25 or random.random() < audit_rate:
            decision = asking(decision, "deferral" if abs(x) < 0.25 else "audit").answered(str(label), now)
            decision, sent[decision.id] = replace(decision, truth=str(label) if truth else None), {"x": float(x)}
        made.append(decision)
    with open_ledger(URL, create=True) as ledger, ledger.write() as transaction:
        policies.seed(transaction, Policy(c0=0.3, max_deferral_rate=0.9), "test")
        decisions.insert(transaction, made)
        inputs.insert(transaction, {each: Input(KINDS["row"], raw) for each, raw in sent.items()})


@pytest.mark.slow
def test_a_refit_is_promoted_only_with_a_certificate_and_its_c0_keeps_the_promise(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    store, x = Store("models"), np.linspace(-2, 2, 45)
    labels = np.where(x > 1, "yes", "no")
    pd.DataFrame({"x": x, "label": labels, "expert": labels}).to_csv("old.csv", index=False)
    fit.main(["--data", "old.csv", "--arch", "linear", "--folds", "1", "--epochs", "10", "--learning-rate", "0.1"])

    def said(*flags):
        capsys.readouterr()
        learn.main(["--database", URL, *flags])
        return capsys.readouterr().out

    record(600, 1, 0)
    assert "no fair sample" in said("--agreement", "0.9")
    record(200, 2, 0.5, truth=False)
    assert "or ask for --agreement" in said("--accuracy", "0.8")
    assert "takes a fair sample of 368 requests even if none is missed" in said("--agreement", "0.99")
    record(3000, 3, 0.5)
    refusal = said("--accuracy", "0.97")
    assert "try 1 " in refusal
    assert "lack the truth, and count as misses" in refusal
    assert "The refit isn't certified" in refusal
    assert store.versions("default") == [1]

    with patch.object(FittedModel, "publish", autospec=True, side_effect=FittedModel.publish) as exported:
        promise = said("--agreement", "0.97", "--recall", "YES=0.7")
    assert exported.call_count == 1  # So the graph that is promoted is the one that was certified.
    assert "tested at 99.167%" in promise
    assert "While one holds requests back, no promise holds" in promise
    assert "The policy's c0 is 0.3" in promise
    *_, body, _ = shlex.split(promise.splitlines()[-1])
    bundle, c0 = store.open("default"), json.loads(body)["c0"]
    assert (bundle.version, bundle.manifest.recipe["guarantee"]["c0"]) == (2, c0)
    assert bundle.channels.names == ("default",)
    x, truth = traffic(20_000, 4)
    scores = Runtime(bundle.model_path, "cpu").score(np.stack([bundle.manifest.input.encode({"x": at}) for at in x]))
    right = np.array(bundle.manifest.classes)[scores.labels] == truth
    assert (right | (scores.gain > c0)).mean() > 0.97 > right.mean()
    assert (scores.gain > c0).mean() < 0.5


def test_any_number_of_tries_shares_one_risk():
    assert 0.049 < sum(1 - confidence_of(attempt, 0.95) for attempt in range(1, 1000)) < 0.05
