"""Fits with --fast, on data of which a first stage can answer only a part."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from model_store.errors import DeferralError
from model_store.rule import Pricing
from model_store.runtime import Runtime
from service.models.pace import RuntimeOptions
from service.models.scoring import Scorer
from tests.kit import samples
from tests.kit.hub import IMAGE_SIDE
from tests.kit.language_models import FILLERS, save_model
from tests.kit.samples import fitted
from tests.kit.server import Server
from training.data import encoded_batches
from training.fitting.choosing.candidates import LARGER_FOR_TEXTS
from training.fitting.request import FitRequest
from training.fitting.retraining import refit_flags
from training.fitting.summary import full_summary
from training.gain.rules import ExpertConfidence
from training.learning.incumbent import Incumbent
from training.learning.proposal import propose
from training.networks.network import LoadError

pytestmark = pytest.mark.usefixtures("tiny_hub")


def ordered_texts(count=900, seed=0):
    """A third have both classes' words, far apart, and only their order tells the class."""
    chance, rows = random.Random(seed), []
    for number in range(count):
        label, other = chance.sample(["card", "loan"], 2)
        words = [*chance.choices(FILLERS, k=3), label, *chance.choices(FILLERS, k=5), label if number % 3 else other]
        rows.append((" ".join(words + chance.choices(FILLERS, k=chance.randint(3, 5))), label))
    frame = pd.DataFrame(rows, columns=["text", "label"]).drop_duplicates("text")
    return frame.assign(expert=samples.answers(frame.label))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """Its embedding is that of the first token, which sees the others by their places."""
    return save_model(tmp_path_factory.mktemp("encoder"), hidden_size=96, initializer_range=0.1)


@pytest.fixture(scope="module")
def texts(encoder, tmp_path_factory):
    return fitted(ordered_texts(), tmp_path_factory.mktemp("texts"), arch=encoder, head=["linear"], fast=True)


@pytest.fixture(scope="module")
def bundle(texts):
    return texts.publish()


def held_out_inputs(model):
    dataset = model.rows.dataset
    rows = dataset.rows("test")
    return rows, next(encoded_batches(dataset.inputs, model.network.spec, rows, len(rows)))


def test_word_vectors_answer_the_easy_texts_and_pass_on_the_rest(texts, bundle):
    rows, inputs = held_out_inputs(texts.model)
    passed = Runtime(bundle.model_path, "cpu").score(inputs).passed
    hard = np.array(["card" in each and "loan" in each for each in texts.model.rows.dataset.inputs.raw(rows)])
    assert "* word vectors first, passing on" in texts.said
    assert passed[hard].mean() > 0.9
    assert passed[~hard].mean() < 0.1
    assert bundle.manifest.precision == "int8"
    assert bundle.manifest.held_out.model_accuracy > 0.95


def test_the_summary_says_what_the_test_rows_lose(texts, bundle):
    slower, quicker = (100 * each.test.model_right.mean() for each in (texts.model.slower, texts.model))
    assert f"test rows: {slower:.2f}% to {quicker:.2f}%." in full_summary(texts.model, bundle.manifest)


@pytest.mark.parametrize("seed", range(5))
def test_a_result_is_the_fitted_one_in_any_batch(texts, bundle, seed):
    (rows, inputs), runtime = held_out_inputs(texts.model), Runtime(bundle.model_path, "cpu")
    random = np.random.default_rng(seed)
    batches = np.split(random.permutation(len(rows)), np.unique(random.integers(1, len(rows), 40)))
    wanted = texts.model.score(rows)
    for batch in batches:
        found = runtime.score(inputs[batch])
        np.testing.assert_allclose(found.probabilities, wanted.probabilities[batch], atol=1e-4)
        np.testing.assert_allclose(found.gain, wanted.gain[batch], atol=1e-4)


def test_the_stages_give_the_same_apart(texts, bundle):
    inputs, runtime = held_out_inputs(texts.model)[1], Runtime(bundle.model_path, "cpu")
    whole, first, full = (runtime.score(inputs, stage) for stage in (None, "first", "full"))
    np.testing.assert_array_equal(first.passed, whole.passed)
    np.testing.assert_allclose(np.where(first.passed, full.gain, first.gain), whole.gain, atol=1e-5)
    assert (first.labels != whole.labels)[whole.passed].mean() > 0.25


def test_a_service_gives_the_fitted_results_singly_and_in_a_batch(texts, bundle):
    rows = texts.model.rows.dataset.rows("test")
    sent, wanted = [{"text": each} for each in texts.model.rows.dataset.inputs.raw(rows)], texts.model.score(rows)
    with Server(texts.store.root.parent, "--expert", "none") as server, ThreadPoolExecutor(8) as pool:
        singly, batch = list(pool.map(server.predict, sent)), server.post("/predict/batch", inputs=sent)["results"]
    for replies in (singly, batch):
        assert [each["model"]["label"] for each in replies] == [texts.model.classes[each] for each in wanted.labels]
        assert [each["gain"] for each in replies] == pytest.approx(wanted.gain, abs=1e-4)


def test_the_expected_time_counts_the_full_network_by_the_share_passed_on(texts, bundle):
    inputs, scorer = held_out_inputs(texts.model)[1], Scorer(bundle, RuntimeOptions("cpu", 1, 32), "model")
    passed, seconds = scorer.runtime.score(inputs).passed, []
    for chosen in (~passed, passed):
        asyncio.run(scorer.score(inputs[chosen].repeat(10, axis=0)))
        seconds.append(scorer.seconds_each)
    assert 0 < seconds[0] < seconds[1]


def test_a_round_of_learning_keeps_a_first_stage(texts, bundle, tmp_path):
    new = ordered_texts(90, seed=1)
    cases = samples.saved(new.assign(expert=new.label, label_source="expert"), tmp_path)
    found = propose(texts.store, Incumbent(bundle), Path(cases), [True] * len(new), Pricing(0.1), "cpu")
    refit = found.fitted.publish(texts.store, "refit")
    assert Runtime(refit.model_path, "cpu").runs_stages_apart
    assert refit_flags(refit.manifest) == refit_flags(bundle.manifest)


def test_a_table_with_a_text_and_unequal_costs_gets_a_first_stage(encoder, tmp_path):
    frame = ordered_texts()
    frame["amount"] = np.random.default_rng(0).normal(size=len(frame))
    costs = {"card": {"loan": 4}}
    fit = fitted(frame, tmp_path, arch=encoder, head=["linear"], fast=True, costs=costs, text_column=["text"])
    rows, inputs = held_out_inputs(fit.model)
    scores = Runtime(fit.publish().model_path, "cpu").score(inputs)
    assert 0.25 < scores.passed.mean() < 0.5
    assert (scores.labels == fit.model.rows.dataset.labels[rows]).mean() > 0.95


def test_a_refit_chooses_afresh_from_the_same_classifier(bundle, encoder):
    flags = refit_flags(bundle.manifest)
    assert (flags["fast"], flags["arch"], flags["head"]) == (True, encoder, ["linear"])
    assert "precision" not in flags


def test_a_large_encoder_gets_the_default_one_first_and_keeps_its_own_loss(tiny_hub, tmp_path, monkeypatch):
    monkeypatch.setattr("training.networks.first_stages._LARGE_WEIGHTS", 0)
    large = LARGER_FOR_TEXTS[0]  # It has a prefix.
    with tiny_hub.only(tiny_hub.text, large):
        fit = fitted(ordered_texts(), tmp_path, arch=large, freeze=True, loss="asm_plus", fast=True)
    assert "all-MiniLM-L6-v2 alone" in fit.said
    assert "Left out" not in fit.said
    assert fit.publish().manifest.recipe["loss"] == "asm_plus"


def test_a_smaller_image_answers_unless_the_class_is_in_fine_detail(tiny_hub, tmp_path):
    random, count = np.random.default_rng(0), 450
    truth, paths = np.arange(count) % 3, [str(tmp_path / f"{number}.png") for number in range(count)]
    stripes = np.arange(IMAGE_SIDE) % 2 * 200
    # At half the size, the two kinds of stripes are the same grey.
    looks = [np.array([200, 0, 0]), stripes[:, None, None], stripes[None, :, None]]
    for path, label in zip(paths, truth, strict=True):
        pixels = looks[label] + random.integers(50, size=(IMAGE_SIDE, IMAGE_SIDE, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    frame = pd.DataFrame({"image": paths, "label": samples.CLASSES[truth]})
    fit = fitted(frame, tmp_path, arch=tiny_hub.image, head=["linear"], fast=True, near_duplicates_together=False)
    rows, inputs = held_out_inputs(fit.model)
    scores, labels = Runtime(fit.publish().model_path, "cpu").score(inputs), fit.model.rows.dataset.labels[rows]
    assert "* dinov2-small at 14 px first" in fit.said
    assert not scores.passed[labels == 0].any()
    assert scores.passed[labels > 0].mean() > 0.9
    assert (scores.labels == labels).mean() > 0.95


def test_too_few_tuning_rows_keep_the_encoder(encoder, tmp_path):
    fit = fitted(ordered_texts(150), tmp_path, arch=encoder, head=["linear"], fast=True)
    assert "half a point takes 200 tuning rows to show" in fit.said
    assert "word vectors" not in fit.said


def test_a_class_that_is_known_only_by_its_name_keeps_the_encoder(encoder, tmp_path):
    flags = {"arch": encoder, "head": ["linear", "names"], "classes": ["card", "loan", "app"]}
    fit = fitted(ordered_texts(400), tmp_path, fast=True, **flags)
    assert "there is no example of 'app'" in fit.said
    assert "word vectors" not in fit.said


@pytest.mark.parametrize("error", [LoadError("offline"), MemoryError()])
def test_a_first_stage_that_cannot_be_had_leaves_a_bundle(encoder, tmp_path, monkeypatch, error):
    monkeypatch.setattr("training.fitting.fast.search.quick_networks", Mock(side_effect=error))
    fit = fitted(ordered_texts(400), tmp_path, arch=encoder, head=["linear"], fast=True)
    assert "Left out a first stage" in fit.said
    assert fit.publish().manifest.held_out.model_accuracy > 0.9


def test_a_first_stage_keeps_the_rule_that_was_asked_for(encoder, tmp_path):
    fit = fitted(ordered_texts(), tmp_path, arch=encoder, head=["linear"], fast=True, rule="expert_confidence")
    assert "* word vectors first" in fit.said
    assert isinstance(fit.model.gain_head.rule, ExpertConfidence)


def test_a_table_gets_the_quickest_candidate_that_is_as_good(tmp_path):
    frame = samples.table(600)
    fit = fitted(
        frame.assign(size=frame["size"] / 2 + 10 * (frame.label == "ant")).query("label != 'cow'"),
        tmp_path,
        fast=True,
        keep_column=["size"],
    )
    assert "* linear" in fit.said.partition("(--fast)")[2]
    assert "int8" not in fit.said


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"data": ["digits"], "precision": "int8"}, "--fast chooses the precision"),
        ({"data": ["digits"], "precision": "fp32"}, "--fast chooses the precision"),
        ({"data": ["digits"], "calibration": "none"}, "leave out --calibration none"),
        ({"base": "timm:resnet18"}, "add --data"),
    ],
)
def test_it_is_refused_where_it_could_not_judge_or_choose(flags, cause):
    with pytest.raises(DeferralError, match=cause):
        FitRequest.from_flags(flags | {"fast": True})
