"""Rounds from a blank bundle of texts, with an expert who is right unless a test says otherwise."""

import random

import numpy as np
import pandas as pd
import pytest

from model_store.rule import Pricing
from model_store.runtime import Runtime
from model_store.store import Store
from tests.kit.language_models import TOPICS, messages
from tests.kit.samples import images
from training import fit
from training.data.dataset import LEFT_OUT
from training.fitting.choosing import candidates
from training.learning.incumbent import Incumbent
from training.learning.proposal import propose
from training.networks.round_memory import RoundMemory


class Rounds:
    def __init__(self, folder, *flags):
        self.store, self.table, self.kept = Store(folder / "models"), folder / "cases.csv", RoundMemory()
        fit.main(["--store", str(self.store.root), *flags])
        self.incumbent, self.learnt = Incumbent(self.store.open("default")), []

    def propose(self, new, column="text"):
        cases = pd.DataFrame([*self.learnt, *new], columns=[column, "label"])
        cases.assign(expert=cases.label, label_source="expert").to_csv(self.table, index=False)
        is_new = np.arange(len(cases)) >= len(self.learnt)
        with self.kept.for_round(list(map(str, cases.index))):
            return propose(self.store, self.incumbent, self.table, is_new, Pricing(0.1), "cpu")

    def learn(self, new):
        found = self.propose(new)
        assert found.better
        self.incumbent, self.learnt = self.incumbent._replace(fitted=found.fitted), [*self.learnt, *new]

    def served(self, fitted, text):
        """The probabilities that the exported graph gives."""
        bundle = fitted.publish(self.store, "served")
        scores = Runtime(bundle.model_path, "cpu").score(bundle.manifest.input.encode(text)[None])
        return dict(zip(bundle.manifest.classes, scores.probabilities[0], strict=True))


@pytest.fixture
def rounds(tmp_path, tiny_hub):
    return Rounds(tmp_path, "--classes", *TOPICS, "--input", "text")


def answered(count, seed, **moves):
    return [(text, moves.get(label, label)) for text, label, _ in messages(count, seed)]


def garbled(cases, seed):
    chance = random.Random(seed)
    return [(text, chance.choice(list(TOPICS))) for text, _ in cases]


@pytest.mark.usual_export
def test_garbage_is_never_promoted(rounds):
    def outages():
        for seed in range(1, 4):
            yield garbled(answered(60, seed), seed)
            yield [(text, list(TOPICS)[seed - 1]) for text, _ in answered(60, seed)]

    assert not any(rounds.propose(each).better for each in outages())
    rounds.learn(answered(200, 0))
    assert not any(rounds.propose(each).better for each in outages())


@pytest.mark.usual_export
def test_a_table_refit_leaves_out_a_long_run_of_the_commoner_of_two_classes(tmp_path):
    chance = np.random.default_rng(0)
    size = chance.normal(size=800).round(3)
    label = np.where(size + chance.normal(size=800) > 1, "high", "low")
    pd.DataFrame({"size": size, "label": label, "expert": label})[:300].to_csv(tmp_path / "data.csv", index=False)
    rounds = Rounds(tmp_path, "--data", str(tmp_path / "data.csv"), "--head", "trees")
    label[450:750] = "low"
    fitted = rounds.propose(list(zip(size[300:], label[300:], strict=True)), "size").fitted
    left_out = fitted.rows.dataset.splits == LEFT_OUT
    assert left_out[450:750].all()
    assert left_out.sum() < 330


def test_a_class_with_no_case_is_known_by_its_name(rounds):
    found = rounds.propose([each for each in answered(60, 0) if each[1] != "app"])
    served = rounds.served(found.fitted, "app")
    assert (found.better, max(served, key=served.get)) == (True, "app")


@pytest.mark.usual_export
def test_a_refiled_class_is_doubted_and_then_followed(rounds):
    rounds.learn(answered(200, 0))
    early = [*answered(25, 1), *[(text, "loan") for text, label in answered(30, 3) if label == "card"][:2]]
    doubted = rounds.served(rounds.propose(early).fitted, "my card pin")
    assert 0.3 < doubted["loan"] < doubted["card"]
    rounds.learn(answered(40, 2, card="loan"))
    assert rounds.served(rounds.incumbent.fitted, "my card pin")["loan"] > 0.9


def test_foreign_texts_get_the_multilingual_encoder(rounds, tiny_hub):
    with tiny_hub.only(candidates.MULTILINGUAL):
        found = rounds.propose([(f"{text} für", label) for text, label in answered(40, 0)])
    assert found.fitted.config.arch == candidates.MULTILINGUAL != rounds.incumbent.recipe["guessed_by"]


def test_images_get_heads_on_the_default_encoder(tmp_path, tiny_hub):
    frame = images(tmp_path)
    rounds = Rounds(tmp_path, "--classes", *set(frame.label), "--input", "image")
    found = rounds.propose(list(zip(frame.image, frame.label, strict=True)), "image")
    assert (found.better, found.fitted.config.head) == (True, ("means", "neighbours", "kernel"))
