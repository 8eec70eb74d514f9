"""A column that gives the answer away stops a fit, and a strong, honest one doesn't."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import deferral
from model_store.errors import DeferralError
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions, load_dataset
from training.fitting import pipeline
from training.fitting.data_review import check_leaks
from training.fitting.retraining import refit_config, refit_flags

CLASSES = np.array(["low", "mid", "high"])


def table(rows=300, shares=(0.4, 0.35, 0.25)):
    """Two weak features, an expert who is right on four rows in five, and `y` and `luck` to make leaks from."""
    random = np.random.default_rng(0)
    y = random.choice(len(shares), rows, p=shares)
    expert = np.where(random.random(rows) < 0.7, y, random.integers(len(shares), size=rows))
    features = {"a": y + random.normal(size=rows), "b": random.normal(size=rows)}
    return pd.DataFrame(features | {"label": CLASSES[y], "expert": CLASSES[expert]}), y, random.random(rows)


@pytest.fixture
def saved(tmp_path):
    def saved(frame, name="rows.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return str(tmp_path / name)

    return saved


def checked(data, last=None, keep=(), **options):
    config = FitConfig(data=DataOptions(data=data, **options), keep_column=keep)
    return check_leaks(config, load_dataset(config.data), None, lambda: last)


LEAKS = {
    "a copy": lambda y, luck: CLASSES[y],
    "a copy with slips": lambda y, luck: CLASSES[np.where(luck < 0.03, 0, y)],
    "many values to a class": lambda y, luck: [f"s{each}" for each in 4 * y + (4 * luck).astype(int)],
    "codes": lambda y, luck: (4 * y + (4 * luck).astype(int)) * 5 % 12,
    "an amount": lambda y, luck: 10 * y + luck,
    "one class": lambda y, luck: np.where(y == 2, "back", np.where(luck < 0.5, "mail", "chat")),
    "one class by an amount": lambda y, luck: 10 * (y == 2) + luck,
    "zero but for one class": lambda y, luck: np.where(y == 2, luck, 0),
    "empty but for one class": lambda y, luck: np.where(y == 2, luck, np.nan),
    "empty but for part of one class": lambda y, luck: np.where((y == 2) & (luck < 0.7), luck, np.nan),
    "most rows": lambda y, luck: np.where(luck < 0.7, CLASSES[y], "open"),
    "most rows, and else zero": lambda y, luck: np.where(luck < 0.7, 10 * y + luck + 1, 0),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_refused_and_no_other_column_is_blamed(saved, kind):
    frame, y, luck = table()
    with pytest.raises(DeferralError, match=r"'late' alone gives the label(.|\n)*--ignore late\n.*--keep-column late$"):
        checked(saved(frame.assign(late=LEAKS[kind](y, luck))))


@pytest.mark.parametrize(("rows", "shares"), [(30, (0.5, 0.5)), (5000, (0.996, 0.004))], ids=["small", "imbalanced"])
def test_few_rows_of_a_class_hide_no_leak_and_make_none(saved, rows, shares):
    frame, y, luck = table(rows, shares)
    checked(saved(frame))
    with pytest.raises(DeferralError, match="'late'"):
        checked(saved(frame.assign(late=np.where(y == 1, luck, np.nan))))


def test_leaks_do_not_speak_for_each_other(saved):
    frame, y, luck = table()
    with pytest.raises(DeferralError, match="--ignore status amount\n"):
        checked(saved(frame.assign(status=CLASSES[y], amount=10 * y + luck)))


def test_a_leak_in_two_currencies_is_no_witness_for_itself(saved):
    frame, y, luck = table(1000, (0.6, 0.4))
    loss = 100 * (y ^ (luck < 0.006)) + 10 * luck[::-1]
    with pytest.raises(DeferralError, match="--ignore loss loss_eur\n"):
        checked(saved(frame.assign(loss=loss, loss_eur=(0.9 * loss).round(2))))


def test_measurements_that_each_part_a_few_of_many_classes_are_no_leaks(saved):
    points, labels = datasets.make_blobs(1000, n_features=10, centers=40, cluster_std=0.2, random_state=0)
    checked(saved(pd.DataFrame(points).add_prefix("x").assign(label=labels)))


def test_a_leak_is_refused_in_a_model_that_only_gives_its_scores(tmp_path):
    frame, y, _ = table()
    frame = frame.assign(late=y)
    frame.loc[:20, ["label", "expert"]] = None
    model = make_pipeline(FunctionTransformer(np.tanh), LogisticRegression())
    model.fit(frame[["a", "b", "late"]], CLASSES[y])
    with pytest.raises(DeferralError, match=r"'late' alone gives the label(.|\n)*train the --base without it"):
        deferral.fit(frame, base=model, store=tmp_path)
    assert not Store(tmp_path).versions("default")
    deferral.fit(frame, base=model, store=tmp_path, keep_column="late")
    assert Store(tmp_path).open("default").manifest.input.kind == "score"


def test_a_copy_of_the_experts_answers_is_refused_even_on_some_rows(saved):
    frame, _, luck = table()
    answers = frame.expert.where(luck < 0.4)
    with pytest.raises(DeferralError, match="'verdict' alone gives the expert's answer"):
        checked(saved(frame.assign(expert=answers, verdict=answers)))


def test_a_column_of_labels_that_has_become_a_feature_is_refused(saved):
    with pytest.raises(DeferralError, match="'label' is named like a column of answers"):
        checked(saved(table()[0]), label_column="expert")


def test_beside_scores_a_leak_is_refused_and_the_scores_and_their_label_are_not(saved, tmp_path):
    frame, y, luck = table()
    scores = np.eye(3)[np.where(luck < 0.04, (y + 1) % 3, y)] * 0.7 + 0.1
    log = frame.assign(guess=CLASSES[scores.argmax(1)], late=y, **dict(zip("score:" + CLASSES, scores.T, strict=True)))
    with pytest.raises(DeferralError, match="--ignore late\n"):
        pipeline.fit(FitConfig(base="scores", data=DataOptions(data=saved(log))), Store(tmp_path))


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_strong_measurements_are_no_leaks(saved, name):
    checked(saved(getattr(datasets, f"load_{name}")(as_frame=True).frame), label_column="target")


def test_a_strong_category_is_no_leak(saved):
    frame, y, luck = table(1000)
    checked(saved(frame.assign(triage=CLASSES[np.where(luck < 0.1, (y + 1) % 3, y)])))


def test_no_expert_is_asked_and_nothing_is_published_until_the_user_has_chosen(tmp_path, monkeypatch):
    frame, y, _ = table()
    frame, options = frame.assign(late=y), {"store": tmp_path, "arch": "linear", "epochs": 1, "folds": 1}
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "with_expert", None)
        with pytest.raises(DeferralError, match="--keep-column late"):
            deferral.fit(frame, **options)
        with pytest.raises(DeferralError, match="--keep-column names 'lat'"):
            deferral.fit(frame, keep_column="lat", **options)
    assert not Store(tmp_path).versions("default")
    assert "late" in deferral.fit(frame, keep_column="Late", **options).columns
    flags = refit_flags(Store(tmp_path).open("default").manifest)
    assert refit_config(flags, tmp_path / "cases.csv", "cpu").keep_column == ("late",)


def test_a_refit_takes_a_feature_that_requests_hold_or_that_the_last_version_kept(saved):
    frame, y, _ = table()
    frame = frame.assign(late=CLASSES[y])
    data, cases = saved(frame[:200]), frame[200:].assign(label_source="truth")
    checked(data, ignore=("late",))
    checked(data, more_data=(saved(cases, "cases.csv"),))
    still_open = (saved(cases.assign(late="open"), "cases.csv"),)
    with pytest.raises(DeferralError, match="cases hold none of its values"):
        checked(data, more_data=still_open)
    last = SimpleNamespace(manifest=SimpleNamespace(recipe={"refit_flags": {"keep_column": ["late"]}}))
    assert checked(data, last, more_data=still_open).keep_column == ("late",)
