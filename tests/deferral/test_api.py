"""`import deferral`."""

import html
import json
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xgboost
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import deferral
from model_store.inputs import Feature, RowSpec
from tests.kit.bundles import EASY, HARD, ROW, publish, publish_team, publish_text, team_row
from tests.kit.in_process import InProcess
from tests.test_package import TRAIN_EXTRA, hiding
from training import evaluate
from training.data import DataOptions, load_dataset
from training.frames import as_source

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """What the manual's example leaves behind."""
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)[1]
    with chdir(folder := tmp_path_factory.mktemp("notebook")):
        exec(code, names := {})
    return SimpleNamespace(folder=folder, **names)


def test_the_bundle_keeps_the_models_labels_and_is_served_alike(example):
    rows = example.claims[:100]
    decisions = deferral.load("claims", store=example.folder / "models").decide(rows)
    assert [each.model_label for each in decisions] == list(example.classifier.predict(rows))
    with InProcess(example.folder, "--model", "claims", "--expert", "none") as server:
        inputs = [{"features": each} for each in rows[list(example.model.columns)].to_dict("records")]
        replies = server.post("/predict/batch", inputs=inputs)["results"]
    assert [each.decision for each in decisions] == [each["decision"] for each in replies]
    assert [each.gain for each in decisions] == pytest.approx([each["gain"] for each in replies], abs=1e-6)
    assert list(pd.DataFrame(decisions).columns[:2]) == ["decision", "label"]


def test_the_report_is_text_a_page_and_figures(example, tmp_path):
    report = example.report
    assert report.figures["verdict"]["headline"] in repr(report)
    assert report.figures["goals"]["current_threshold"] == 0.8
    inline = re.fullmatch(r'<iframe [^<]*srcdoc="([^"<]*)"></iframe>', report._repr_html_())
    assert html.unescape(inline[1]) == report.html
    report.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().lstrip().startswith("<!doctype html>")
    assert [each.name for each in example.folder.iterdir() if "evaluation" in each.name] == []


def test_a_report_is_written_though_an_input_that_it_shows_is_not_valid_unicode(tmp_path):
    publish(tmp_path, spec=RowSpec(features=(*ROW.features[:2], Feature(name="class", categories=("a", "b")))))
    cells = {"expert_accuracy": 0.9, "class": "caf\udce9", "label": "cat", "expert": "dog"}
    rows = tmp_path / "rows.jsonl"
    rows.write_text("\n".join(json.dumps(cells | {"confidence": each / 100}) for each in range(40, 100)))
    evaluate.main(["--store", str(tmp_path), "--data", str(rows), "--html", str(tmp_path / "command.html")])
    deferral.evaluate(data=rows, store=tmp_path).save(tmp_path / "saved.html")
    assert all("caf?" in (tmp_path / f"{name}.html").read_text() for name in ("command", "saved"))


def test_other_rows_are_evaluated_under_other_terms(example):
    rows = example.past.rename(columns={"label": "truth"})
    terms = {"costs": {"refuse": {"pay": np.int64(5)}}, "recall": {"refuse": 0.9}, "current_band": (0.3, 0.7)}
    figures = deferral.evaluate(example.model, rows, label_column="truth", combine=True, **terms).figures
    assert figures["rows"]["validation"] + figures["rows"]["test"] == len(rows)
    assert figures["goals"].items() >= (terms | {"current_band": [0.3, 0.7], "combine": True}).items()


@pytest.mark.usual_export
def test_xgboost_is_a_base_with_categories_and_booleans_for_labels(example, tmp_path):
    rows = example.claims.astype({"channel": "category"})
    rows[["label", "expert"]] = example.claims[["label", "expert"]] == "refuse"
    trees = xgboost.XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True)
    trees.fit(rows[["channel", "amount"]][:500], rows.label[:500])
    rows[500:1000].to_csv(tmp_path / "rows.csv", index=False)
    model = deferral.fit(tmp_path / "rows.csv", base=trees, store=tmp_path)
    assert (model.classes, model.columns, model.version) == (("0", "1"), ("channel", "amount"), 1)
    found = [each.model_label == "1" for each in model.decide(example.claims)]
    assert found == list(trees.predict(rows[["channel", "amount"]]) == 1)


@pytest.mark.usual_export
def test_a_model_that_cant_be_converted_is_called_for_its_scores(example, tmp_path, capsys):
    rows = example.claims.assign(note="by " + example.claims.channel)
    columns = make_column_transformer((FunctionTransformer(np.log1p), ["amount"]), (TfidfVectorizer(), "note"))
    classifier = make_pipeline(columns, LogisticRegression(C=100)).fit(rows[["amount", "note"]][:500], rows.label[:500])
    rows[500:800].to_csv(tmp_path / "rows.csv", index=False)
    model, new = deferral.fit(tmp_path / "rows.csv", base=classifier, store=tmp_path), rows[800:1000]
    assert '{"scores": {"pay": …, "refuse": …}}' in capsys.readouterr().out
    assert (model.columns, model.decide([])) == (("amount", "note"), [])
    decisions = model.decide(new)
    assert [each.model_label for each in decisions] == list(classifier.predict(new))
    assert {each.suffix for each in model._bundle.path.iterdir()} <= {".json", ".onnx", ".npy", ".npz"}
    for path in model._bundle.path.glob("*.npz"):
        assert dict(np.load(path, allow_pickle=False))

    loaded = deferral.load(store=tmp_path)
    assert loaded.decide(pd.DataFrame(classifier.predict_proba(new), columns=loaded.columns)) == decisions
    with pytest.raises(deferral.InputError, match="takes the scores of yours"):
        loaded.decide(new)

    classifier.fit(new[["amount", "note"]], new.label[::-1])
    assert model.decide(new.to_dict("records")) == decisions
    report = deferral.evaluate(model, new)
    assert report.figures["data"] == "the DataFrame"
    assert os.environ["DEFERRAL_CACHE"] not in report.html + report.text + str(report.figures)


def test_an_error_names_the_dataframe_rather_than_its_copy(example, tmp_path):
    rows = example.past.assign(label=example.past.label.where(example.past.index != 2, "wait"))
    with pytest.raises(deferral.DeferralError, match=r"^row 3 of the DataFrame has the label 'wait'"):
        deferral.fit(rows, base=example.classifier, store=tmp_path)


def test_a_dataframe_is_saved_only_for_a_published_bundle_whose_report_then_finds_it(example, tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    frames, options = [example.past[:150], example.past[150:300]], {"store": tmp_path, "arch": "linear", "folds": 1}
    with pytest.raises(deferral.DeferralError, match="same data twice"):
        deferral.fit([frames[0], frames[0].copy()], **options)
    deferral.evaluate(example.model, example.past)
    assert not list(tmp_path.rglob("*.parquet"))
    manifest = deferral.fit(frames, epochs=1, **options)._bundle.manifest
    assert [len(pd.read_parquet(each)) for each in DataOptions(**manifest.recipe["data"]).sources] == [150, 150]
    figures = deferral.evaluate(store=tmp_path).figures
    assert (figures["data"], figures["rows"]["test"]) == ("the DataFrame at position 0", manifest.held_out.rows)


def test_a_new_classifier_takes_a_frames_types(example, tmp_path):
    rows = example.claims[:200].assign(zone=pd.Categorical([10, 20] * 100), id=range(200))
    model = deferral.fit(rows, ignore=["id"], epochs=1, folds=1, costs={"pay": {"refuse": 2}}, store=tmp_path)
    manifest = model._bundle.manifest
    assert [each.categories for each in manifest.input.features] == [None, ("phone", "web"), ("10", "20")]
    assert manifest.costs == {"pay": {"refuse": 2}}


def test_a_frame_may_hold_images_and_mixed_cells(tmp_path):
    (tmp_path / "easy.png").write_bytes(EASY)
    with chdir(tmp_path):
        images = ["easy.png", Path("easy.png"), HARD, Image.new("RGB", (4, 4), "red")]
        source = as_source(pd.DataFrame({"image": images, "label": [1, "cat", 1.0, "cat"]}), "image")
    dataset = load_dataset(DataOptions(data="frame", tables={"frame": source}))
    *same, made = dataset.inputs.raw(range(4))
    assert (same, made[1:4], dataset.classes) == ([EASY, EASY, HARD], b"PNG", ("1", "cat"))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lable_column": "x"}, TypeError, "no option 'lable_column'; there are .*label_column"),
        ({"c0": "dear"}, deferral.DeferralError, "--c0 dear: input should be a valid number"),
        ({"c0": -1}, deferral.DeferralError, "--c0 -1: input should be greater"),
        ({"seed": [1, 2]}, deferral.DeferralError, r"--seed \[1, 2\]: input should be a valid integer"),
        ({"loss": "hinge"}, deferral.DeferralError, "argument --loss: invalid choice: 'hinge' .*'asm_plus'"),
        ({"decimal": "dot"}, deferral.DeferralError, "argument --decimal: invalid choice: 'dot' .*'comma', 'point'"),
        ({"costs": {"pay": 3}}, deferral.DeferralError, "--costs: 'pay' must hold a cost for each answer"),
        ({"label_column": "-x"}, deferral.DeferralError, "no column '-x'"),
    ],
)
def test_a_bad_option_raises_and_doesnt_exit(example, options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        deferral.fit(example.past, store=tmp_path, **options)


def test_rows_come_in_any_usual_form(tmp_path):
    publish(tmp_path, spec=ROW)
    model, values = deferral.load(store=tmp_path), [[0.5, 0.75, 1], [1, 0.75, 2]]
    frame = pd.DataFrame(values, columns=["Confidence", "expert_accuracy", "class"]).convert_dtypes().assign(note=pd.NA)
    for inputs in (values, np.array(values, np.float32), frame, iter(frame.to_dict("records"))):
        assert [(each.label, each.gain) for each in model.decide(inputs)] == [(None, 0.25), ("fox", -0.25)]
    assert model.decide([]) == model.decide(frame[:0]) == []
    assert model.decide(values, c0=0.3)[0].label == "dog"
    for inputs, message in [
        ({"confidence": 1}, r"put a lone one in \[\]"),
        ([{"confidence": 1, "class": 0}], "input 0 lacks 'expert_accuracy'"),
        ([*values * 300, [1, "x", 0]], "input 600: feature 'expert_accuracy' must be a number"),
        (frame.assign(Confidence=pd.NA), "input 0: the model default@1 gave NaN"),
    ]:
        with pytest.raises(deferral.InputError, match=message):
            model.decide(inputs)


def test_images_texts_and_a_teams_policy(tmp_path):
    publish(tmp_path, "images"), publish_text(tmp_path, "texts"), publish_team(tmp_path, "team")
    (path := tmp_path / "hard.png").write_bytes(HARD)
    with Image.open(path) as image:
        decisions = deferral.load("images", store=tmp_path).decide([HARD, path, str(path), image])
    assert decisions == [decisions[0]._replace(decision="defer")] * 4
    texts = deferral.load("texts", store=tmp_path).decide(pd.Series(["cat", "cat " * 20]))
    assert [(each.label, each.truncated) for each in texts] == [("cat", False), (None, True)]
    team, rows = deferral.load("team", store=tmp_path), [team_row()["features"]]
    assert team.decide(rows)[0].expert_name == "senior"
    assert team.decide(rows, policy={"experts": {"senior": {"c0": 0.5}}})[0].expert_name == "junior"
    with pytest.raises(deferral.DeferralError, match="terms for 'intern'"):
        team.decide(rows, policy={"experts": {"intern": {"c0": 0.5}}})


_WITHOUT_EXTRAS = """
import sys, deferral
assert not {"numpy", "pydantic"} & set(sys.modules)
assert deferral.load().decide([[0.5, 0.75, 1]])[0].gain == 0.25
try:
    deferral.fit("rows.csv")
except ModuleNotFoundError as error:
    print(error)
"""


def test_deciding_needs_no_extra_and_scoring_a_file_no_torch(tmp_path):
    def run(hidden, *arguments):
        folder = hiding(tmp_path / f"without-{len(hidden)}", "pandas", *hidden)
        environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", "DEFERRAL_STORE": str(tmp_path)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    publish(tmp_path, spec=ROW)
    assert "pip install '.[notebook]'" in run(TRAIN_EXTRA, "-c", _WITHOUT_EXTRAS)
    (tmp_path / "in.csv").write_text("confidence,expert_accuracy,class\n0.5,0.75,1\n")
    heavy = {*TRAIN_EXTRA} - {"pyarrow", "tqdm"}
    assert "1 (100.0%) defer" in run(heavy, "-m", "deferral", "score", "in.csv", "-o", "out.csv")
