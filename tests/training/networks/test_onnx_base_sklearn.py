"""--base FILE.onnx, with classifiers that scikit-learn fits and its converter writes."""

import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble, linear_model, multiclass, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from model_store.errors import DeferralError
from model_store.runtime import Runtime
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.fit import main
from training.fitting.pipeline import fit
from training.networks.onnx_base import columns

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3)).astype(np.float32)
SIGNAL = X @ RANDOM.normal(size=(3, 4)) + RANDOM.normal(size=(150, 4)) / 2
Logistic = linear_model.LogisticRegression
MEMBERS = [("linear", Logistic()), ("tree", DecisionTreeClassifier(max_depth=3, random_state=0))]
WITH_PROBABILITIES = {
    "voting": ensemble.VotingClassifier(MEMBERS, voting="soft", flatten_transform=False),
    "bagging": ensemble.BaggingClassifier(MEMBERS[1][1], n_estimators=3, random_state=0),
    "stacking": ensemble.StackingClassifier(MEMBERS, cv=2),
    "one-against-rest": multiclass.OneVsRestClassifier(Logistic()),
    "calibrated": CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    "bayes": GaussianNB(),
    "neighbours": KNeighborsClassifier(),
}
WITH_MARGINS = {
    "svc": svm.SVC(),
    "svc by pairs": svm.SVC(decision_function_shape="ovo"),
    "linear svc": svm.LinearSVC(),
    "ridge": linear_model.RidgeClassifier(),
    "sgd": linear_model.SGDClassifier(alpha=0.1, random_state=0),
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def labelled(classes):
    return np.array(classes)[SIGNAL[:, : len(classes)].argmax(1)]


def convert(model, rows, labels, **how):
    with warnings.catch_warnings(action="ignore"):  # The converter reads attributes that are on their way out.
        onnx.save(to_onnx(model.fit(rows, labels), None if "initial_types" in how else rows[:1], **how), "m.onnx")


def wrap(table=None, **flags):
    """Uncalibrated, so that the confidence is the classifier's own."""
    if table is not None:
        table.assign(expert=table.label).to_csv("rows.csv", index=False)
    data = None if table is None else DataOptions(data="rows.csv")
    config = FitConfig(base="m.onnx", data=data, device="cpu", calibration="none", rule="chow", **flags)
    return fit(config, Store("unused"))


def answers(fitted, rows):
    inputs = np.stack([fitted.network.spec.encode(row) for row in rows])
    probabilities = fitted.gain_head(fitted.network.backbone(torch.tensor(inputs))).probabilities.numpy()
    return [fitted.classes[index] for index in probabilities.argmax(1)], probabilities


def plain_answers(model, classes, **how):
    convert(model, X, labelled(classes), **how)
    table = pd.DataFrame(X.astype(float), columns=list("abc"))
    labels, probabilities = answers(wrap(table.assign(label=labelled(classes))), table.to_dict("records"))
    assert labels == list(map(str, model.predict(X)))
    return probabilities


@pytest.mark.parametrize(("classes", "zipmap"), [([1, 2, 3], False), ([5, 2], True), (["ox", "cat", "dog"], False)])
@pytest.mark.parametrize("name", WITH_PROBABILITIES)
def test_labels_and_probabilities_are_scikit_learns(name, classes, zipmap):
    model = WITH_PROBABILITIES[name]
    found = plain_answers(model, classes, options={id(model): {"zipmap": zipmap}})
    np.testing.assert_allclose(found, model.predict_proba(X), atol=2e-3)


@pytest.mark.parametrize("name", WITH_MARGINS)
def test_confidence_rises_with_the_margin_between_two_classes(name):
    found = plain_answers(WITH_MARGINS[name], ["pass", "fail"])
    assert spearmanr(found.max(1), np.abs(WITH_MARGINS[name].decision_function(X))).statistic > 0.999


@pytest.mark.parametrize("classes", [[1, 2, 3], list("wxyz")])
@pytest.mark.parametrize("model", [*WITH_MARGINS.values(), multiclass.OneVsRestClassifier(svm.LinearSVC())], ids=str)
def test_among_more_classes_margins_give_mistakes_less_confidence(model, classes, capsys):
    confidence = plain_answers(model, classes).max(1)
    right = model.predict(X) == labelled(classes)
    assert confidence[right].mean() > confidence[~right].mean() + 0.02
    assert "highest score on only" not in capsys.readouterr().out


def test_an_ensemble_is_renamed_by_position_and_needs_no_data():
    model = WITH_PROBABILITIES["voting"]
    convert(model, X, labelled([1, 2, 3]), options={id(model): {"zipmap": False}})
    fitted = wrap(base_features=("a", "b", "c"), base_classes=("one", "two", "three"))
    labels, _ = answers(fitted, [dict(zip("abc", row.tolist(), strict=True)) for row in X])
    assert labels == [("one", "two", "three")[label - 1] for label in model.predict(X)]


@pytest.mark.parametrize(
    ("names", "message"), [(("pass", "fail"), "would swap the labels"), (("a", "b", "c"), "the 2 classes .* 3 are")]
)
def test_names_that_contradict_the_files_are_refused(names, message):
    convert(Logistic(), X, labelled(["pass", "fail"]))
    with pytest.raises(DeferralError, match=message):
        wrap(base_features=("a", "b", "c"), base_classes=names)


def mixed_table():
    random = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "id": [f"row {index}" for index in range(150)],
            "net-weight": np.where(random.random(150) < 0.1, np.nan, X[:, 0]).astype(np.float32),
            "doors": random.integers(2, 6, 150),
            "zone": random.integers(1, 4, 150),
            "insured": X[:, 1] > 0,
            "finish": random.choice([" Gloss", "matte", "?"], 150),
            "town": random.choice(["Évora", "Porto", "Braga"], 150),
        }
    ).astype(dict.fromkeys(["id", "finish", "town"], object))
    score = X[:, 0] + table.insured + (table.finish == "matte") - (table.town == "Porto") + (table.zone == 2) - 0.8
    return table, np.where(score + (table.doors - 3.5) / 2 > 0, "keep", "sell")


def mixed_pipeline(last, unknown="ignore"):
    words = make_pipeline(
        SimpleImputer(missing_values="?", strategy="most_frequent"), OneHotEncoder(handle_unknown=unknown)
    )
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["net-weight", "doors"]),
        (OneHotEncoder(), ["zone"]),
        ("passthrough", ["insured"]),
        (words, ["finish", "town"]),
    )
    return make_pipeline(steps, last)


def test_a_pipeline_over_mixed_columns_is_published_and_takes_them_by_name():
    (table, labels), model = mixed_table(), mixed_pipeline(Logistic())
    convert(model, table, labels)
    table.iloc[:, ::-1].assign(label=labels, expert=labels).to_csv("rows.csv", index=False)
    main(["--base", "m.onnx", "--data", "rows.csv", "--store", "models", "--calibration", "none", "--rule", "chow"])
    bundle = Store("models").open("default")
    spec = bundle.manifest.input
    assert [each.name for each in spec.features] == list(table.columns[1:])
    assert spec.features[-1].categories == ("?", "Braga", "Porto", "Évora")
    table.loc[0, "town"], table.loc[1, "finish"] = "Faro", "?"
    table = table.astype({"doors": float})
    table.loc[2, "doors"] = np.nan
    requests = table.drop(columns="id").astype(object).where(table.notna(), None).to_dict("records")
    requests[1]["finish"], requests[3]["town"] = None, requests[3]["town"].upper()
    scores = Runtime(bundle.model_path, "cpu").score(np.stack([spec.encode(row) for row in requests]))
    assert [bundle.manifest.classes[index] for index in scores.labels] == list(model.predict(table))
    np.testing.assert_allclose(scores.probabilities, model.predict_proba(table), atol=1e-3)


def test_what_the_pipeline_cant_take_fails_no_batch(capsys):
    (table, labels), model = mixed_table(), mixed_pipeline(Logistic(), unknown="error")
    convert(model, table, labels)
    changed = table.assign(label=labels, town=np.where(table.index < 20, "Faro", table.town))
    fitted = wrap(changed)
    assert "itself can't take" in capsys.readouterr().out
    row = table.drop(columns="id").dropna().to_dict("records")[0]
    odd = [{"zone": None}, {"zone": 1.5}, {"insured": None}, {"insured": "perhaps"}, {"town": "Faro"}, {"zone": 9}]
    found = answers(fitted, [row | {"insured": 1}, row | {"insured": True}, *(row | each for each in odd)])[1]
    np.testing.assert_array_equal(found[0], found[1])
    np.testing.assert_allclose(found[2:6], 0.5, atol=1e-3)
    assert np.isfinite(found).all()


@pytest.mark.parametrize("batch", [None, 1])
def test_inputs_of_several_columns_each_are_named_in_order(batch):
    table, labels = mixed_table()
    table = table[["doors", "zone", "finish", "town"]]
    steps = make_column_transformer((StandardScaler(), [0, 1]), (OrdinalEncoder(), [2, 3]))
    model = make_pipeline(steps, DecisionTreeClassifier(max_depth=3, random_state=0))
    types = [("numbers", FloatTensorType([batch, 2])), ("words", StringTensorType([batch, 2]))]
    convert(model, table, labels, initial_types=types)
    with pytest.raises(DeferralError, match=r"takes 4 features, in the inputs 'numbers \(2\)', 'words \(2\)'"):
        wrap()
    found, _ = answers(wrap(base_features=tuple(table.columns)), table.to_dict("records"))
    assert found == list(model.predict(table))


def test_categories_that_differ_only_in_case_are_refused():
    table = pd.DataFrame({"finish": ["matte", "Matte"] * 75}, dtype=object)
    convert(make_pipeline(OneHotEncoder(), Logistic()), table, labelled([0, 1]))
    with pytest.raises(DeferralError, match="tells 'Matte' from 'matte'"):
        wrap()


def test_a_classifier_that_needs_more_digits_than_a_bundle_holds_is_refused():
    table = pd.DataFrame({"account": 2**24 + np.arange(150) % 2, "size": X[:, 0]})
    steps = make_column_transformer((OneHotEncoder(), ["account"]), ("passthrough", ["size"]))
    convert(make_pipeline(steps, Logistic()), table, table.account % 2)
    with pytest.raises(DeferralError, match=r"label differs from that of m.onnx on \d+ of .* gets '0' in place of '1'"):
        wrap(table.assign(label=table.account % 2))


def test_an_exported_graph_that_changes_labels_is_not_published():
    convert(Logistic(), X, labelled([1, 2, 3]))
    fitted = wrap(base_features=("a", "b", "c"))
    # torch and the export still agree, so only the original can show this fault.
    shift = torch.nn.Linear(7, 3, bias=False).requires_grad_(False)
    shift.weight.copy_(torch.eye(3, 7).roll(1, 0))
    fitted.network.head.forward = lambda embeddings: embeddings @ shift.weight.T
    with pytest.raises(DeferralError, match=r"label differs .* of 256 generated rows, so nothing was published"):
        fitted.publish(Store("models"), "shifted")
    assert not list(Store("models").root.glob("**/*.onnx"))


def test_one_against_one_gives_classes_though_its_label_is_an_index():
    plain_answers(multiclass.OneVsOneClassifier(svm.LinearSVC()), [1, 2, 3])


def test_a_column_that_the_table_spells_in_another_way_is_pointed_out(capsys):
    table, labels = mixed_table()
    convert(mixed_pipeline(Logistic()), table, labels)
    wrap(table.assign(label=labels, town=table.town.str[:3]))
    assert "on 100% of the rows that were tried, 'town' holds none of the" in capsys.readouterr().out


def test_a_request_may_spell_its_values_as_the_table_does():
    amounts, codes = np.arange(150) * 20.5, np.array(["02116", "10001"] * 75, object)
    table = pd.DataFrame({"amount": amounts.astype(np.float32), "zip": codes}).astype({"zip": object})
    steps = make_column_transformer((StandardScaler(), ["amount"]), (OneHotEncoder(), ["zip"]))
    convert(make_pipeline(steps, Logistic()), table, labelled([0, 1]))
    fitted = wrap(table.assign(amount=[f"{each:.1f}".replace(".", ",") for each in amounts], label=labelled([0, 1])))
    assert fitted.network.spec.encode({"amount": "2.500", "zip": 2116}).tolist() == [2500, 0]


def test_trees_that_lost_their_way_for_a_missing_value_are_unsure_of_it(capsys):
    convert(DecisionTreeClassifier(max_depth=3, random_state=0), X, labelled([0, 1]))
    found = answers(wrap(base_features=("a", "b", "c")), [{"a": a, "b": 2, "c": 2} for a in (2, None)])[1]
    assert found[0].max() > 0.7
    np.testing.assert_allclose(found[1], 0.5, atol=1e-3)
    assert "don't say which way a missing value goes" in capsys.readouterr().out


def test_the_check_tries_an_unseen_category_though_the_data_has_none(monkeypatch):
    table, _ = mixed_table()
    convert(make_pipeline(OneHotEncoder(handle_unknown="ignore"), Logistic()), table[["town"]], table.town == "Porto")
    looked_up = columns._looked_up
    monkeypatch.setattr(columns, "_looked_up", lambda *given: looked_up(*given[:-1], "Porto"))
    with pytest.raises(DeferralError, match=r"of rows.csv, with an unseen value in 'town', gets"):
        wrap(table[["town"]].assign(label=(table.town == "Porto").astype(int)))
