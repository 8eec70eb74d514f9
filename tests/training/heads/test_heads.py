"""Each head learns what it is for, and its exported graph gives the same."""

import json
import random
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from model_store.errors import DeferralError
from model_store.runtime import INPUT, Runtime
from tests.kit.language_models import FILLERS, TOPICS
from tests.kit.samples import fitted, table, texts

pytestmark = pytest.mark.slow


def accuracy(frame, folder, head, **flags):
    return fitted(frame, folder, head=[head], folds=1, **flags).model.held_out(0.1).model_accuracy


def assert_served_alike(model, bundle, inputs):
    batch = np.stack([bundle.manifest.input.encode(each) for each in inputs])
    with torch.no_grad():
        expected = model.gain_head(model.network.body(torch.from_numpy(batch))).scores()
    assert Runtime(bundle.model_path, "cpu").score(batch).probabilities == pytest.approx(
        expected.probabilities, abs=1e-4
    )


def ring():
    x, y = np.random.default_rng(0).normal(size=(2, 400))
    return pd.DataFrame({"x": x, "y": y, "label": np.where(x**2 + y**2 < 1.4, "in", "out")})


@pytest.mark.parametrize("head", ["kernel", "network"])
def test_a_ring_is_learnt(head, tmp_path):
    fit = fitted(ring(), tmp_path, head=[head], folds=1)
    assert fit.model.held_out(0.1).model_accuracy > 0.9
    assert_served_alike(fit.model, fit.publish(), [{"x": x, "y": 0.5} for x in (0, 2, None, -3e38)])


def test_a_linear_head_learns_a_line(tmp_path):
    frame = ring().assign(label=lambda rows: np.where(rows.x > rows.y, "under", "over"))
    assert accuracy(frame, tmp_path, "linear") > 0.9


def test_ngrams_learn_the_order_of_words(tmp_path):
    chance, rows = random.Random(0), []
    for _ in range(300):
        first, second = chance.sample(["dog", "man"], 2)
        words = [*chance.choices(FILLERS, k=3), first, "bites", second, *chance.choices(FILLERS, k=3)]
        rows.append((" ".join(words), first))
    fit = fitted(pd.DataFrame(rows, columns=["text", "label"]), tmp_path, head=["ngrams"], folds=1)
    assert fit.model.held_out(0.1).model_accuracy == 1
    assert_served_alike(fit.model, fit.publish(), ["dog", "man bites dog " * 500, "你好", "why dog bites man"])


def test_ngrams_gather_no_weights_for_padding(tmp_path):
    """They would come to 4 MB for each text, with a thousand classes."""
    bundle = fitted(texts(100), tmp_path, head=["ngrams"], folds=1).publish()
    text = bundle.manifest.input.encode("please")
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(bundle.model_path, options)
    session.run(None, {INPUT: np.stack([text] * 5)})
    events = json.loads(Path(session.end_profiling()).read_text())
    outputs = [output for event in events for output in event["args"].get("output_type_shape", [])]
    classes = len(bundle.manifest.classes)
    weights = [shape for output in outputs if len(shape := output.get("float", [])) == 3 and shape[2] == classes]
    assert [5, 1, classes] in weights
    assert max(places for _, places, _ in weights) <= classes
    no_text = Runtime(bundle.model_path, "cpu").score(np.zeros_like(text)[None])
    assert no_text.probabilities.sum() == pytest.approx(1)


def test_names_find_a_class_that_has_no_rows(tmp_path, tiny_hub):
    frame = texts(200)[["text", "label"]]
    frame = frame.assign(label=frame.label.map(lambda name: "_".join(TOPICS[name])))
    unseen = frame.label == "loan_rate_debt"
    frame["split"] = np.where(unseen, "test", np.resize(["train", "train", "validation"], 200))
    flags = {"arch": tiny_hub.text, "calibration": "none"}
    fit = fitted(frame, tmp_path, head=["names"], folds=1, **flags)
    with torch.no_grad():
        scores = fit.model.network.head.heads[0](fit.model.rows.embeddings.of(np.flatnonzero(unseen)))
    assert (scores.argmax(1) == fit.model.classes.index("loan_rate_debt")).float().mean() > 0.8
    assert_served_alike(fit.model, fit.publish(), ["loan", "my card " * 50, "é"])


def test_neighbours_vote_for_their_class(tmp_path, tiny_hub):
    fit = fitted(texts(150), tmp_path, arch=tiny_hub.text, head=["neighbours"], folds=1)
    assert fit.model.held_out(0.1).model_accuracy > 0.9
    assert_served_alike(fit.model, fit.publish(), ["loan", "my card " * 50, "é"])


def test_a_tokenizer_that_is_learnt_holds_no_rare_word(tmp_path):
    frame = texts(100)
    frame.loc[::30, "text"] += " wojciechowski"
    spec = fitted(frame, tmp_path, head=["ngrams"], folds=1).model.network.spec
    assert abs(spec.encode("please")[0]) == 1
    assert abs(spec.encode("wojciechowski")[0]) > 5


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (table, {"head": ["ngrams"]}, "--head ngrams needs texts"),
        (table, {"head": ["names"]}, "--head names needs texts, and a pretrained --arch"),
        (texts, {"head": ["kernel"]}, "--head kernel needs a pretrained --arch"),
        (table, {"head": ["forest"]}, "there is no --head 'forest'; choose from linear"),
        (table, {"head": ["linear"], "loss": "ce"}, "can't be used with --loss"),
        (table, {"head": ["linear"], "arch": "mlp"}, "--head goes with a pretrained --arch"),
    ],
)
def test_a_head_that_cannot_be_used_says_why(make, flags, message, tmp_path):
    with pytest.raises(DeferralError, match=message):
        fitted(make(60), tmp_path, **flags)
