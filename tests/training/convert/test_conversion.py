"""A fitted model gives its own probabilities from inside a bundle, on requests that name its columns and categories."""

import time

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from model_store.errors import DeferralError
from model_store.inputs.in_bulk import plain_value
from training.convert import conversion
from training.convert.own_model import OwnModel
from training.data import DataOptions
from training.networks.onnx_base.classifier import OnnxClassifier
from training.options.base import BaseOptions

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "net weight": np.where(RANDOM.random(400) < 0.1, np.nan, RANDOM.normal(size=400).round(1)),
        "doors": RANDOM.integers(0, 6, 400),
        "insured": RANDOM.random(400) < 0.5,
        "town": pd.Series(RANDOM.choice(["Porto", "Évora", "Braga", "Faro"], 400)).where(RANDOM.random(400) > 0.1),
        "zone": RANDOM.choice([30, 10, 20], 400),
    }
)
SIGNAL = ROWS["net weight"].fillna(1) + ROWS.town.isin(["Porto", "Faro"]) * 2 + (ROWS.zone == 20) - ROWS.doors / 2
TWO, THREE = (SIGNAL > 0).astype(int), np.digitize(SIGNAL, [-0.5, 1])
CODED = ROWS.astype({"town": pd.CategoricalDtype(["Porto", "Braga", "Évora", "Faro"]), "zone": "category"})
NUMBERS = ROWS.drop(columns="town").fillna(0)


def steps(unknown="error", **how):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown=unknown))
    return make_column_transformer((numbers, ["net weight", "doors"]), (words, ["town"]), **how)


def xgb(**how):
    return xgboost.XGBClassifier(n_estimators=8, n_jobs=1, **how)


def lgb():
    return lightgbm.LGBMClassifier(n_estimators=8, n_jobs=1, min_data_per_group=5, verbose=-1)


def converted(model, data, seconds=60):
    return conversion.converted(OwnModel(model, data, DataOptions()), seconds)


def served(model, data, tmp_path, rows=None, features=()):
    """The probabilities that the bundle's network gives for each row as a request."""
    own, rows = OwnModel(model, data, DataOptions(), features), data if rows is None else rows
    graph, account = conversion.converted(own, 60)
    assert graph, account
    (path := tmp_path / "m.onnx").write_bytes(graph)
    options = BaseOptions(base_classes=own.classes, base_features=own.columns)
    network = OnnxClassifier(str(path), options, None).network(None, print)
    requests = rows[[each.name for each in network.spec.features]].to_dict("records")
    inputs = [network.spec.encode({name: plain_value(cell) for name, cell in each.items()}) for each in requests]
    return network.head(network.backbone(torch.tensor(np.stack(inputs)))).softmax(1).numpy()


MODELS = {
    "pipeline": (make_pipeline(steps(), LogisticRegression()), ROWS, THREE),
    "forest": (RandomForestClassifier(5, min_samples_leaf=7, random_state=0), NUMBERS, TWO == 1),
    "search": (GridSearchCV(LogisticRegression(), {"C": [0.1]}, cv=2), NUMBERS, TWO),
    "xgboost": (xgb(enable_categorical=True), CODED, TWO),
    "xgboost softmax": (xgb(enable_categorical=True, objective="multi:softmax"), CODED, THREE),
    "xgboost after dense steps": (make_pipeline(steps(sparse_threshold=0), xgb()), ROWS, TWO),
    "xgboost after sparse steps": (make_pipeline(steps(sparse_threshold=1), xgb()), ROWS, TWO),
    "lightgbm": (lgb(), CODED, np.array(["ox", "cat", "dog"])[THREE]),
    "lightgbm after steps": (make_pipeline(steps(), lgb()), ROWS, TWO),
}


@pytest.mark.parametrize("name", MODELS)
def test_probabilities_are_the_models_own(name, tmp_path):
    model, rows, labels = MODELS[name]
    expected = model.fit(rows, labels).predict_proba(rows)
    np.testing.assert_allclose(served(model, rows, tmp_path), expected, atol=1e-3)


def test_categories_are_known_by_name_whatever_types_the_data_has(tmp_path):
    plain = ROWS.replace({"town": {"Évora": "Evora"}})
    coded = CODED.assign(town=CODED.town.cat.rename_categories({"Évora": "Evora"}))
    for model in (lgb(), xgb(enable_categorical=True)):
        expected = model.fit(coded, TWO).predict_proba(coded)
        np.testing.assert_allclose(served(model, plain, tmp_path), expected, atol=1e-3)
    with pytest.raises(DeferralError, match="hasn't kept the names of the categories in 'town'"):
        converted(model.fit(CODED, TWO), ROWS.astype({"town": "category"}))


def test_an_xgboost_that_keeps_no_categories_is_refused_only_for_a_model_that_has_some(monkeypatch):
    coded, plain = xgb(enable_categorical=True).fit(CODED, TWO), xgb().fit(NUMBERS, TWO)
    monkeypatch.delattr(xgboost.Booster, "get_categories")
    assert OwnModel(plain, NUMBERS, DataOptions()).classes == ["0", "1"]
    with pytest.raises(DeferralError, match=r"only from version 3\.1; upgrade it"):
        converted(coded, CODED)


def test_each_librarys_own_booster_works_too(tmp_path):
    matrix = xgboost.DMatrix(CODED, TWO, enable_categorical=True)
    trees = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix, 5)
    np.testing.assert_allclose(served(trees, CODED, tmp_path)[:, 1], trees.predict(matrix), atol=1e-3)
    trees = lightgbm.train({"objective": "binary", "num_threads": 1, "verbose": -1}, lightgbm.Dataset(CODED, TWO), 5)
    np.testing.assert_allclose(served(trees, CODED, tmp_path)[:, 1], trees.predict(CODED), atol=1e-3)


def test_an_unseen_category_is_a_gap_to_a_booster(tmp_path):
    model = xgb(enable_categorical=True).fit(CODED, TWO)
    expected = model.predict_proba(CODED.assign(town=CODED.town.where(CODED.doors < 0)))
    np.testing.assert_allclose(served(model, CODED, tmp_path, ROWS.assign(town="Tavira")), expected, atol=1e-3)


def test_the_data_may_be_a_file(tmp_path):
    model = make_pipeline(steps(), LogisticRegression()).fit(ROWS, TWO)
    ROWS.assign(label=TWO).to_csv(tmp_path / "rows.csv", index=False, sep=";")
    found = served(model, tmp_path / "rows.csv", tmp_path, ROWS)
    np.testing.assert_allclose(found, model.predict_proba(ROWS), atol=1e-3)


def test_a_model_of_an_array_takes_the_spare_columns_or_those_that_are_named(tmp_path):
    model = make_pipeline(StandardScaler(), LinearSVC()).fit(array := NUMBERS.to_numpy(float), THREE)
    table = NUMBERS.assign(label=THREE, **{"expert:ann": 0})
    assert list(served(model, table, tmp_path).argmax(1)) == list(model.predict(array))
    found = served(model, table.iloc[:, ::-1].assign(id=1), tmp_path, features=list(NUMBERS.columns))
    assert list(found.argmax(1)) == list(model.predict(array))
    with pytest.raises(DeferralError, match="takes 4 features, not 5"):
        converted(model, table.assign(id=1))


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (RandomForestClassifier(4, random_state=0), NUMBERS),
        (RandomForestClassifier(10, random_state=0), ROWS[NUMBERS.columns]),
        (DecisionTreeClassifier(random_state=0), ROWS[["net weight"]]),
        (BaggingClassifier(n_estimators=3, random_state=0), NUMBERS),
    ],
)
def test_trees_send_a_missing_value_their_own_way_and_break_ties_alike(model, rows, tmp_path):
    model.fit(rows, np.roll(TWO, 1) | TWO)
    asked = pd.concat([rows.astype(float).assign(**{name: np.nan}) for name in rows])
    found = served(model, rows, tmp_path, asked)
    np.testing.assert_allclose(found, model.predict_proba(asked), atol=1e-3)
    assert list(found.argmax(1)) == list(model.predict(asked))


@pytest.mark.parametrize(
    ("odd", "account"),
    [
        (lambda rows: rows.doors >= 0, "on 400 rows,"),
        (lambda rows: rows.doors.isna(), "with a missing value in 'doors'"),
        (lambda rows: rows.town.notna() & ~rows.town.isin(ROWS.town), "with an unseen value in 'town'"),
        (lambda rows: rows.zone > 30, "with an unseen value in 'zone'"),
    ],
)
def test_a_graph_that_gives_other_answers_is_not_used_though_the_data_lacks_such_rows(odd, account):
    model = make_pipeline(steps(unknown="ignore"), LogisticRegression()).fit(ROWS, TWO)
    usual = model.predict_proba
    model.predict_proba = lambda rows: np.where(odd(rows).to_numpy()[:, None], 0.5, usual(rows))
    found = converted(model, ROWS)
    assert found.graph is None
    assert account in found.explanation


def test_a_converter_that_fails_or_hangs_is_reported_in_our_own_words(monkeypatch):
    model = make_pipeline(FunctionTransformer(lambda rows: rows), LogisticRegression()).fit(NUMBERS, TWO)
    assert converted(model, NUMBERS) == (None, "can't be converted to ONNX")
    monkeypatch.setattr(conversion, "convert_sklearn", lambda *_, **__: time.sleep(60))
    assert converted(model, NUMBERS, 0.1) == (None, "wasn't converted to ONNX in 0.1 seconds (max_conversion_seconds)")


def test_a_column_with_an_infinite_value_is_compared_like_any_other():
    rows = NUMBERS.assign(ratio=np.where(np.arange(len(NUMBERS)) == 3, np.inf, NUMBERS.doors / 2))
    graph, account = converted(lgb().fit(rows, TWO), rows)
    assert graph, account
