"""Any fitted model is called as it was fitted, whatever form its inputs come in."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from model_store.errors import DeferralError, InputError
from training.convert.own_base import with_own_base
from training.convert.own_model import OwnModel
from training.data import DataOptions

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"size": RANDOM.uniform(0, 9, 200), "town": pd.Categorical(RANDOM.choice(["Porto", "Faro"], 200))})
LABELS = np.where(ROWS["size"] + 3 * (ROWS.town == "Faro") + RANDOM.normal(size=200) > 6, "sell", "keep")
TEXTS = pd.Series([f"a house in {town} of size{size:.0f}" for size, town in ROWS.to_numpy()])
TABLE = ROWS.assign(text=TEXTS, label=LABELS, expert=LABELS)
SIZES = ROWS[["size"]]


class Plain:
    def predict_proba(self, rows):
        return rows["size"] / 9


def labels(own, inputs):
    return [own.classes[index] for index in own.with_scores(inputs).filter(like="score:").to_numpy().argmax(1)]


@pytest.mark.parametrize(
    ("model", "given", "features"),
    [
        (HistGradientBoostingClassifier(max_iter=5), ROWS, ()),
        (make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()), SIZES.to_numpy(), ["size"]),
        (make_pipeline(TfidfVectorizer(), LogisticRegression()), TEXTS, ()),
        (make_pipeline(TfidfVectorizer(), LinearSVC()), TEXTS, ()),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.2), SIZES, ()),
    ],
)
def test_the_highest_score_is_that_of_the_models_own_label(model, given, features):
    own = OwnModel(model.fit(given, LABELS), TABLE, DataOptions(), features)
    rows = TABLE[list(own.columns)]
    for inputs in (TABLE, TABLE.to_dict("records"), rows.to_numpy().tolist(), rows.squeeze()):
        assert labels(own, inputs) == list(model.predict(given))


def test_missing_and_unseen_values_reach_the_model():
    model = HistGradientBoostingClassifier(max_iter=5).fit(ROWS, LABELS)
    found = OwnModel(model, TABLE, DataOptions()).with_scores([[None, "Faro"], [7, "Braga"], [7, None]])
    rows = pd.DataFrame({"size": [np.nan, 7, 7], "town": pd.Categorical(["Faro", "Braga", None])})
    np.testing.assert_allclose(found.filter(like="score:"), model.predict_proba(rows))


def test_an_object_needs_only_predict_proba():
    own = OwnModel(Plain(), TABLE, DataOptions(classes=["keep", "sell"]), ["size"])
    assert labels(own, [1, 8]) == ["keep", "sell"]
    for inputs, message in [
        ([1, 2, 3, 10, 4], "the Plain can't score input 3: its predict_proba must give probabilities"),
        ([{"size": 1}, {"area": 1}], "input 1 lacks 'size'"),
        ({"size": 1}, r"put a lone one in \[\]"),
    ]:
        with pytest.raises(InputError, match=message):
            own.with_scores(inputs)


def test_a_log_of_scores_keeps_only_what_the_fit_needs():
    table = TABLE.assign(split="train", case=range(200), **{"score:old": 1, "expert:ann": "NA"})
    export = pd.DataFrame({"score:keep": [0.5], "score:sell": 0.5, "label": "keep", "label_source": "truth"})
    given = {"group_column": "case", "ignore": ["town", "split"], "categorical": ["town"]}
    flags, scorer = with_own_base(given, LogisticRegression().fit(SIZES, LABELS), [table, export], 0)
    assert scorer
    assert (flags["base"], flags["ignore"], flags["categorical"]) == ("scores", ["split"], [])
    log, cases = (flags["tables"][name].column_names for name in flags["data"])
    assert log == ["score:keep", "score:sell", "label", "expert", "split", "case", "expert:ann"]
    assert cases == list(export)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        (LogisticRegression(), {}, "this LogisticRegression is not"),
        (xgboost.XGBClassifier(), {}, "this XGBClassifier is not"),
        (LinearRegression().fit(SIZES, LABELS == "sell"), {}, "this LinearRegression is not"),
        (LinearSVC().fit(SIZES.assign(age=1), LABELS), {}, "the data lacks 'age'"),
        (LinearSVC().fit(SIZES, LABELS), {"classes": ["sell", "keep"]}, "in its order, which is 'keep', 'sell'"),
        (Plain(), {}, r"classes of the Plain are '0', '1'; name those in that order with classes=\["),
        (Plain(), {"base_features": ["town"]}, "the Plain itself can't score the data's rows: 'size'. It got 'town'"),
        (VotingClassifier([("only", LinearSVC())]).fit(SIZES, LABELS), {}, "has no predict_proba"),
    ],
)
def test_what_cant_be_a_base_is_refused_with_the_cause(model, flags, message):
    with pytest.raises(DeferralError, match=message):
        with_own_base(flags, model, [TABLE], 0)
