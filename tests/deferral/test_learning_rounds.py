"""The rounds of `serve --learn`, run in this process."""

import random
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from deferral.learning.cases import read_cases
from deferral.learning.rounds import Rounds
from model_store.inputs import KINDS, Input
from model_store.store import Store
from service.export import cases
from service.learning.rounds import RoundRequest
from service.ledger import decisions, inputs, policies, retention
from service.ledger.schema import open_ledger
from service.policy.policy import Policy
from tests.kit.decisions import answered_by_model, asking
from training import fit, networks
from training.data.cache import RowCache
from training.learning import refit

URL = "sqlite:///ledger.db"


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with open_ledger(URL, create=True) as ledger:
        with ledger.write() as transaction:
            policies.seed(transaction, Policy(c0=0.3), "test")
        yield ledger


def answered(ledger, kind, labelled, waited=0):
    time.sleep(0.002)  # So that they come after whatever was fitted last.
    with ledger.write() as transaction:
        now = transaction.now
        made = [asking(answered_by_model(now - waited), "deferral").answered(label, now) for _, label in labelled]
        decisions.insert(transaction, made)
        sent = {each.id: Input(KINDS[kind], raw) for each, (raw, _) in zip(made, labelled, strict=True)}
        inputs.insert(transaction, sent)
    return list(sent)


def run(rounds):
    return rounds.run(RoundRequest(Store("models").root, "default", URL, ()))


def test_a_table_learns_from_a_backlog_that_is_older_than_its_fit(ledger, monkeypatch):
    x = np.linspace(-2, 2, 45)
    labels = np.where(x > 1, "yes", "no")
    pd.DataFrame({"x": x, "label": labels, "expert": labels}).to_csv("old.csv", index=False)
    fit.main(["--data", "old.csv", "--head", "linear"])
    rounds = Rounds()
    assert "no case has both an answer and a stored input" in run(rounds).message
    values = np.random.default_rng(0).normal(size=620).tolist()
    answered(ledger, "row", [({"x": each}, "yes" if each > 0 else "no") for each in values], waited=86_400_000)
    monkeypatch.setattr(cases, "MOST_CASES", 600)
    monkeypatch.setattr(cases, "_PAGE_CASES", 250)
    result = run(rounds)
    assert (result.outcome, result.cases) == ("promoted", 600), result


def test_an_encoder_is_loaded_once_and_a_case_embedded_once_and_only_kept_while_it_is_stored(ledger, tiny_hub):
    fit.main(["--classes", "card", "loan", "--input", "text", "--arch", tiny_hub.text, "--head", "linear"])
    chance, rounds = random.Random(0), Rounds()

    def texts(count):
        labels = chance.choices(["card", "loan"], k=count)
        return [(f"{each} {each} {chance.getrandbits(60)}", each) for each in labels]

    with (
        patch.object(networks, "_load", side_effect=networks._load) as loads,
        patch.object(RowCache, "add", autospec=True, side_effect=RowCache.add) as adds,
    ):
        rounds.prepare("models", "default")
        assert loads.call_count == 1
        ids = answered(ledger, "text", texts(100))
        assert run(rounds).outcome != "failed"
        answered(ledger, "text", texts(60))
        assert run(rounds).cases == 160
    assert loads.call_count == 1
    digests = [digest for call in adds.call_args_list for digest in call.args[1]]
    assert len(digests) == len(set(digests)) == 160

    with ledger.write() as transaction:
        retention.erase(transaction, ids[:10])
    rounds.forget_erased()
    assert adds.call_args.args[0].has(digests).sum() == 150
    assert run(rounds).cases == 150


def test_a_blank_that_needs_no_encoder_loads_none_and_a_promotion_during_its_round_is_no_failure(ledger):
    blank = ["--classes", "card", "loan", "--input", "text", "--head", "ngrams"]
    fit.main(blank)
    fit.main(blank)
    store, rounds, propose = Store("models"), Rounds(), refit.propose
    with patch.object(networks, "_load") as loads:
        rounds.prepare("models", "default")
    loads.assert_not_called()

    def propose_while_another_is_promoted(*arguments):
        store.promote("default", 2)
        return propose(*arguments)

    answered(ledger, "text", [(f"{each} {number}", each) for number, each in enumerate(["card", "loan"] * 20)])
    with patch.object(refit, "propose", propose_while_another_is_promoted):
        result = run(rounds)
    assert (result.outcome, result.cases, result.answers, store.promoted("default")) == ("kept", 40, 40, 2)
    assert "default@2 was promoted meanwhile" in result.message


def test_answers_that_come_while_a_round_reads_its_cases_are_new_to_the_next(ledger, tmp_path):
    fit.main(["--classes", "card", "loan", "--input", "text", "--head", "ngrams"])
    store, late = Store("models"), []

    def export_while_another_is_answered(*arguments):
        exported = cases.export_newest_cases(*arguments)
        late.extend(answered(ledger, "text", [("late", "loan")]))
        return exported

    answered(ledger, "text", [("early", "card")])
    with patch("deferral.learning.cases.export_newest_cases", export_while_another_is_answered):
        first = read_cases(ledger, store, blank := store.open("default"), tmp_path / "first.csv")
    refitted = store.publish(
        "default", blank.model_path, blank.manifest.model_copy(update={"recipe": first.learnt.notes})
    )
    assert read_cases(ledger, store, refitted, tmp_path / "second.csv").new == set(late)


def test_late_truth_is_learnt_and_the_round_says_what_it_left_out(ledger):
    fit.main(["--classes", "card", "loan", "--input", "text", "--head", "ngrams"])
    chance, rounds = random.Random(0), Rounds()
    words = chance.choices(["visa", "debit", "mortgage", "lender"], k=160)
    texts = [f"{word} {chance.getrandbits(30)}" for word in words]
    answers = ["loan" if word == "mortgage" else "card" for word in words]
    answered(ledger, "text", [(texts[words.index("visa")], "loan")])
    ids = answered(ledger, "text", list(zip(texts, answers, strict=True)))
    first = run(rounds)
    assert (first.version, first.answers) == (2, 161)
    assert "Left out: 1 rows whose input has another label in a later case" in first.message
    with ledger.write() as transaction:
        for decision_id, word in zip(ids, words, strict=True):
            before = decisions.get(transaction, decision_id)
            after = replace(before, truth="card" if word in ("visa", "debit") else "loan")
            decisions.update(transaction, before, after.relabelled(before, transaction.now))
    second, changed = run(rounds), words.count("lender")
    assert (second.version, second.answers) == (3, 161 + changed), second
    assert f"On {changed} new cases" in second.message
