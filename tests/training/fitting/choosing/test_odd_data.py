"""Data and options that a comparison must take in its stride. Publishing checks the winner's graph against torch."""

import numpy as np
import pandas as pd
import pytest

from model_store.errors import DeferralError
from model_store.runtime import Runtime
from tests.kit.samples import answers, fitted, table, texts, with_splits
from training.data import encoded_array

pytestmark = pytest.mark.usefixtures("untimed", "tiny_hub")
ROWS = table(90)


def assert_sound(fit, least_accuracy=0.6):
    assert all(why.startswith("can't") for why in fit.comparison["left_out"].values()), fit.said
    assert np.isfinite([(each["error"], each["system_cost"]) for each in fit.comparison["candidates"]]).all()
    assert np.isfinite(fit.model.test.gain).all()
    assert fit.model.held_out(0.1).model_accuracy >= least_accuracy


def assert_figures_are_the_served_graphs(fit, tolerance):
    bundle, dataset = fit.publish(), fit.model.rows.dataset
    test, figures = dataset.rows("test"), bundle.manifest.held_out
    scores = Runtime(bundle.model_path, "cpu").score(encoded_array(dataset, bundle.manifest.input)[test])
    assert figures.model_accuracy == np.mean(scores.labels == dataset.labels[test])
    assert figures.gain_percentiles == pytest.approx(np.percentile(scores.gain, np.arange(101)), abs=tolerance)


def test_twelve_rows_are_refused_with_advice_that_works(tmp_path):
    with pytest.raises(DeferralError, match=r"--calibration none skips it\) needs at least 5"):
        fitted(ROWS[:12], tmp_path)
    assert np.isfinite(fitted(ROWS[:12], tmp_path, calibration="none").model.test.gain).all()


@pytest.mark.parametrize(
    ("frame", "flags"),
    [
        pytest.param(ROWS[:25], {}, id="25 rows"),
        pytest.param(table(150).assign(label=["yak", *table(150).label[1:]]), {}, id="a class with one row"),
        pytest.param(ROWS.replace("bee", "ant"), {}, id="two classes"),
        pytest.param(table(150), {"folds": 1}, id="no folds"),
        pytest.param(ROWS, {"c0": 2, "costs": {"ant": {"bee": 20, "cow": 20}}}, id="c0 over 1"),
        pytest.param(ROWS.assign(label=ROWS.expert), {}, id="labels that are answers"),
        pytest.param(ROWS.assign(expert=ROWS.expert.where(ROWS.index % 3 > 0)), {}, id="some answers"),
        pytest.param(
            ROWS.rename(columns={"expert": "expert:ann"}).assign(
                **{"expert:bo": pd.Series(answers(ROWS.label, 0.6, seed=1)).where(ROWS.index % 2 > 0)}
            ),
            {},
            id="a team",
        ),
    ],
)
def test_a_table(frame, flags, tmp_path):
    fit = fitted(frame, tmp_path, **flags)
    assert_sound(fit, 0.4)
    assert "network, asm_plus" in fit.candidates


def test_a_log_whose_truth_is_only_in_its_test_rows(tmp_path):
    frame = table(200)
    frame = frame.assign(label=frame.label[:50], split=np.where(frame.index < 50, "test", "train"))
    fit = fitted(frame, tmp_path)
    assert_sound(fit)
    assert "Too few answers were checked" in fit.said


def test_three_hundred_classes(tmp_path):
    random, truth = np.random.default_rng(0), np.arange(1200) % 300
    points = random.normal(size=(300, 8))[truth] + random.normal(0, 0.1, (1200, 8))
    frame = pd.DataFrame(points).add_prefix("x").assign(label=[f"c{each}" for each in truth])
    assert_sound(fitted(frame, tmp_path, folds=1))


@pytest.mark.usual_export
def test_columns_that_never_vary_in_training_give_the_classes_shares(tmp_path):
    frame = with_splits(ROWS.assign(label=np.resize(["ant", "bee"], 90)))[["size", "label", "split"]]
    frame = frame.assign(size=frame["size"].where(frame.split == "test", 1.0), same=5)
    fit = fitted(frame.assign(size=np.where(frame.split == "validation", 2.0, frame["size"])), tmp_path, folds=1)
    assert fit.model.test.confidence == pytest.approx(0.5, abs=0.1)
    assert_figures_are_the_served_graphs(fit, 1e-4)


@pytest.mark.parametrize("words", [("card", "loan", "app"), ("🙂", "💸", "📱")], ids=["one word", "emoji"])
def test_texts_of_one_token(words, tmp_path):
    labels = np.resize(["card", "loan", "app"], 60)
    fit = fitted(pd.DataFrame({"text": np.resize(words, 60), "label": labels}), tmp_path)
    assert_sound(fit, 1)
    assert_figures_are_the_served_graphs(fit, 1e-4)


@pytest.mark.usual_export
def test_texts_that_are_all_alike_give_the_classes_shares(tmp_path):
    fit = fitted(texts(130).drop(columns="expert").assign(text="hello there"), tmp_path, folds=1)
    assert fit.model.test.confidence.max() < 0.5
    assert_figures_are_the_served_graphs(fit, 1e-4)


def test_freeze_is_refused_for_a_table(tmp_path):
    with pytest.raises(DeferralError, match="--freeze needs a pretrained network"):
        fitted(ROWS, tmp_path, freeze=True)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_heads_on_an_encoder_in_lower_precision(precision, tmp_path):
    fit = fitted(texts(100).drop(columns="expert"), tmp_path, precision=precision, max_accuracy_loss=20)
    assert fit.candidates == ["all-MiniLM-L6-v2, blend"]
    assert fit.model.held_out(0.1).model_accuracy > 0.8
    assert_figures_are_the_served_graphs(fit, 2e-3)


def test_rounding_touches_only_the_rows_that_nothing_is_tuned_on(tmp_path, tiny_hub, monkeypatch):
    monkeypatch.setattr("training.embedding.embeddings.gains_from_bfloat16", lambda *_: True)
    frame = texts(200)
    fit = fitted(frame.assign(label=answers(frame.label, 0.6)), tmp_path, arch=tiny_hub.text, head=["kernel"], folds=1)
    rows = fit.model.rows
    found, served, train = rows.embeddings, rows.embeddings.as_served, rows.dataset.rows("train")
    assert (found.of(rows.tuning) == served.of(rows.tuning)).all()
    assert (found.of(train) - served.of(train)).abs().max() > 1e-3
    assert_figures_are_the_served_graphs(fit, 1e-5)


def test_fine_tuning_is_a_candidate_where_there_are_rows_to_judge_it_on(tmp_path, monkeypatch):
    monkeypatch.setattr("training.fitting.choosing.candidates._FEWEST_TO_JUDGE_FINE_TUNING", 20)
    fit = fitted(texts(200).drop(columns="expert"), tmp_path, c0=2, costs={"app": {"card": 20}})
    assert_sound(fit)
    assert fit.candidates[-1] == "all-MiniLM-L6-v2, fine-tuned"
    # It has no scores for the rows that it trained on, so the others are judged without them too.
    assert fit.comparison["tuning_rows"] == len(fit.model.rows.dataset.rows("validation"))
