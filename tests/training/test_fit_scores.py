"""--base scores, from a log to a verdict, a service and back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from model_store.runtime import Runtime
from model_store.store import Store
from service.export.__main__ import main as export
from tests.kit.chat import completion
from tests.kit.in_process import InProcess
from tests.kit.peer import Peer
from tests.kit.score_logs import CLASSES, score_log
from tests.training.test_replay import replay
from training import evaluate
from training.config import FitConfig
from training.data import DataOptions
from training.evaluation.score_coverage import coverage_warnings
from training.fit import main
from training.fitting import pipeline
from training.fitting.loading import log_and_network

pytestmark = pytest.mark.slow

TWO = ("fraud", "ok")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))


def fit(log, *flags):
    log.to_csv("log.csv", index=False)
    main(["--base", "scores", "--data", "log.csv", *flags])
    return Store("models").open("default")


def read(log, reading=None):
    log.to_csv("log.csv", index=False)
    said, config = [], FitConfig(base="scores", data=DataOptions(data="log.csv"), base_scores=reading)
    network, _, dataset = log_and_network(config, said.append, lambda: None)
    return network.spec, dataset, " ".join(said)


def report(*flags):
    evaluate.main(["--json", "report.json", *flags])
    return json.loads(Path("report.json").read_text())


def scores_of(log):
    return log.filter(like="score:")


def test_a_log_is_fitted_judged_served_exported_and_fitted_again(tmp_path, capsys):
    bundle = fit(score_log(4000))
    assert "The scores are read as probabilities" in capsys.readouterr().out
    assert (bundle.manifest.classes, bundle.manifest.cautions) == (CLASSES, ())
    assert report("--current-threshold", "0.8")["rule_verdict"]["code"] == "deferral_wins"

    database, doubtful = f"sqlite:///{tmp_path}/cases.db", {"cat": 0.7, "dog": 0.2, "fox": 0.1}
    with InProcess(tmp_path, "--database", database) as server:
        inputs = [{"scores": doubtful, "features": {"region": region}} for region in ("north", "south")]
        north, south, bad = server.post("/predict/batch", inputs=[*inputs, {"scores": {"cat": 3}}])["results"]
        assert (north["decision"], south["decision"], south["label"]) == ("defer", "predict", "cat")
        assert "'cat' is 3, and this model takes probabilities" in bad["detail"]
        assert server.get(f"/reviews/{north['id']}/input") == {"features": {"region": "north"}}
        for body, cause in [
            ({"features": {"region": "north"}}, "this model takes a classifier's scores"),
            ({"scores": doubtful, "features": 3}, '"features" must be an object'),
            ({"scores": doubtful, "c0": 1}, "with no other field"),
        ]:
            reply = server.http.post("/predict", json=body)
            assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text
        server.review("dog")
        score_log(200, seed=1).assign(split="test").to_csv("new.csv", index=False)
        status, said = replay(server.url, "--data", "new.csv", "--answer", "--truth")
        assert status == 0, said
        assert server.get("/stats")["requests"] == 202
    for kind, reply, sent in [
        ('"url"', (200, {"label": "fox"}), lambda body: body == inputs[0]),
        ('"llm"\nmodel = "any"', completion("fox"), lambda body: "north" in body["messages"][1]["content"]),
    ]:
        with Peer(lambda _, reply=reply: reply) as peer:
            Path("experts.toml").write_text(f'[remote]\nkind = {kind}\nurl = "{peer.url}"')
            with InProcess(tmp_path, "--experts", tmp_path / "experts.toml") as server:
                assert server.predict(inputs[0])["label"] == "fox"
            assert sent(json.loads(peer.calls[0].body))

    export(["cases", "--database", database, "cases.csv"])
    assert "deferral fit --base scores --data ORIGINAL" in capsys.readouterr().out
    cases = pd.read_csv("cases.csv")
    assert cases.loc[0, ["score:cat", "score:fox", "region", "expert"]].tolist() == [0.7, 0.1, "north", "dog"]
    main(["--base", "scores", "--data", "cases.csv", "--data", "log.csv"])
    assert f"Of the exported cases, {len(cases) - 1} have the truth" in capsys.readouterr().out


def test_a_rule_of_your_own_is_about_your_own_rounded_scores():
    def rounded(seed):
        return score_log(600, TWO, seed).drop(columns=["score:ok", "region"]).round(1)

    assert fit(rounded(0)).manifest.classes == ("ok", "fraud")
    new = rounded(1).assign(split=np.where(np.arange(600) < 200, "validation", "test"))
    new.to_csv("new.csv", index=False)
    score = new["score:fraud"][200:]
    for flags, reviewed in [
        (["--current-band", "0.2", "0.7"], score.between(0.2, 0.7)),
        (["--current-threshold", "0.8"], score.between(0.3, 0.7)),
    ]:
        found = report("--data", "new.csv", *flags)
        assert found["comparison"]["results"]["current_rule"]["deferral_rate"] == pytest.approx(100 * reviewed.mean())
        assert any("can't be told from new ones" in each for each in found["cautions"])


def test_logits_are_served_as_the_probabilities_that_they_stand_for():
    log = score_log(400, logits=True)
    wrong = log.label.map(dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True)))
    bundle = fit(log.rename(columns={"expert": "expert:ann"}).assign(**{"expert:bo": wrong}).drop(columns="region"))
    assert (bundle.manifest.input.reading, bundle.manifest.experts) == ("logits", ("ann", "bo"))
    found = Runtime(bundle.model_path, "cpu").score(scores_of(log).to_numpy(np.float32))
    assert found.own_probabilities == pytest.approx(scores_of(score_log(400)).to_numpy(), abs=1e-5)


def test_answers_only_under_a_threshold_are_owned_up_to_by_the_fit_the_report_and_the_service(tmp_path, capsys):
    log = score_log()
    sure = scores_of(log).max(axis=1) >= 0.8
    (caution,) = fit(log.assign(expert=log.expert.mask(sure))).manifest.cautions
    assert f"{sure.mean():.0%} of the log's rows have a top probability over 0.8, and the expert's answer" in caution
    assert caution in capsys.readouterr().out
    found = report("--current-threshold", "0.8")
    assert caution in found["cautions"]
    assert "can't settle" in found["rule_verdict"]["headline"]
    with InProcess(tmp_path) as server:
        assert server.get("/model")["warnings"] == [f"default@1: {caution}"]


def warnings_on(log):
    spec, dataset, _ = read(log)
    return " ".join(coverage_warnings(dataset, spec))


def test_rows_that_nobody_checked_are_left_out_and_still_count_as_traffic():
    log = score_log(classes=TWO).drop(columns="score:ok").round(2)
    unchecked = ~log["score:fraud"].between(0.2, 0.7)
    log.loc[unchecked, ["label", "expert"]] = ""
    assert f"{unchecked.sum():,} of 1,500 rows have no label and no answer" in read(log)[2]
    gap = f"{unchecked.mean():.0%} of the log's rows have a probability of 'fraud' under 0.2 or over 0.7"
    assert f"{gap}, and the truth is known for none of them" in warnings_on(log)


def test_truth_for_every_hard_case_and_a_few_easy_ones_is_no_fair_sample():
    log = score_log()
    known = (scores_of(log).max(axis=1) < 0.8) | (np.arange(1500) < 300)
    log = log.assign(label=log.label.where(known))
    assert f"the {(~known).sum():,} answers with no truth aren't used" in read(log)[2]
    assert warnings_on(log).startswith("The rows with the truth have other scores than the log as a whole")


def test_a_few_stray_answers_hide_no_gap():
    log = score_log()
    sure = scores_of(log).max(axis=1) >= 0.8
    sure[scores_of(log).max(axis=1).nlargest(3).index] = False
    found = warnings_on(log.assign(expert=log.expert.mask(sure)))
    assert "over 0.8, and the expert's answer is known for only 3 of them" in found


@pytest.mark.parametrize("seed", range(5))
def test_a_random_sample_of_answers_leaves_no_gap(seed):
    log = score_log(600, seed=seed)
    assert not warnings_on(log.assign(expert=log.expert.where(np.arange(600) < 10 + 40 * seed)))
    assert not warnings_on(log.assign(label=log.label.where(np.arange(600) < 50 + 40 * seed)))


def scaled(log, factor):
    return log.assign(**(factor * scores_of(log)))


LOG = score_log(100)


@pytest.mark.parametrize(
    ("log", "asked", "reading", "words"),
    [
        (LOG.round(2), None, "probabilities", "--base-scores overrides that"),
        (LOG.assign(**np.log(scores_of(LOG))), None, "logits", "read as logits"),
        (scaled(LOG, 0.5), None, "probabilities", "divided by their sum"),
        (LOG, "logits", "logits", "flattens them"),
    ],
)
def test_the_reading_is_chosen_and_said(log, asked, reading, words):
    spec, _, said = read(log, asked)
    assert (spec.reading, words in said) == (reading, True), said


def changed(column, value):
    log = LOG.astype(object)
    log.loc[7, column] = value
    return log


@pytest.mark.parametrize(
    ("log", "flags", "cause"),
    [
        (LOG.drop(columns=scores_of(LOG).columns), [], "needs a table with a column score:CLASS"),
        (LOG.drop(columns="score:dog"), [], "has the label 'dog'"),
        (LOG.drop(columns=["score:dog", "score:fox"]), [], "one column of scores serves two classes"),
        (score_log(100, TWO).drop(columns="score:ok").replace({"fraud": "1", "ok": "0"}), [], "as in score:1"),
        (LOG.assign(**{"score:dog": ""}), [], "no scores for 'dog'"),
        (LOG.assign(**{"score:dog": "high"}), [], "'score:dog' must hold numbers"),
        (LOG.assign(**{"Score: Dog": 0}), [], "more than one column of scores for 'dog'"),
        (changed("score:cat", None), [], "line 9 of log.csv has no number in 'score:cat'"),
        (changed("score:cat", -1), [], "line 9 of log.csv: the score of 'cat' is -1"),
        (scaled(LOG, 100), [], "may be percentages"),
        (score_log(100, logits=True), ["--base-scores", "probabilities"], "doesn't suit the scores"),
        (LOG.assign(label="", expert=""), [], "nothing to learn from"),
        (LOG, ["--precision", "int8"], "nothing to speed up"),
        (LOG, ["--base-output", "x"], "goes with --base FILE.onnx"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused_with_the_cause(log, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        fit(log, *flags)


def test_a_log_with_answers_under_a_threshold_and_no_truth_costs_what_the_old_rule_did():
    log = score_log(3000, TWO).drop(columns=["region", "score:ok"])
    reviewed = (log["score:fraud"] - 0.5).abs() < 0.3
    bundle = fit(log.drop(columns="label").assign(expert=log.expert.where(reviewed)))
    found = Runtime(bundle.model_path, "cpu").score(scores_of(log).to_numpy(np.float32))
    assert ((found.gain > 0.1) != reviewed).mean() < 0.01
    figures = report("--current-threshold", "0.8", "--deferral-rate", "0.1")
    for strategy in ("deferral", "current_rule"):
        assert figures["comparison"]["results"][strategy]["deferral_rate"] == pytest.approx(
            100 * reviewed.mean(), abs=1
        )
    (setting,) = (each for each in figures["settings"] if each["goal"] == "deferral_rate")
    assert (found.gain > setting["c0"]).mean() == pytest.approx(0.1, abs=0.005)
    assert not report("--agreement", "0.9", "--guarantee", "0.95")["guarantee"]["certified"]


@pytest.mark.parametrize("seed", range(2))
def test_among_many_reviewers_the_threshold_is_tuned_on_more_than_luck(seed):
    log, random = score_log(3000, seed=seed).drop(columns="region"), np.random.default_rng(seed)
    who, skill = random.integers(71, size=3000), random.uniform(0.7, 0.98, 71)
    wrong = log.label.map(dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True)))
    log.assign(expert=log.label.where(random.random(3000) < skill[who], wrong), who=who).to_csv("log.csv", index=False)
    config = FitConfig(base="scores", data=DataOptions(data="log.csv", expert_name_column="who"))
    costs = pipeline.fit(config, Store("unused"), lambda _: None).held_out(0.1).system_cost
    for baseline in ("confidence_threshold", "simple_rule"):
        assert costs["deferral"] - 3 < costs[baseline] < min(costs["deferral"] + 3, costs["model_alone"])
