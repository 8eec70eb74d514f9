"""The report on a hand-made team, whose figures can be worked out by hand."""

import csv
import json
import re

import onnx
import pytest

import deferral
from tests.kit.bundles import ROW, TEAM, publish, publish_team
from training.evaluate import main

MISS = '{"high": {"low": 10}}'


def case(high, label, junior, senior, answers):
    features = {"low": 1 - high, "high": high, "junior": junior, "senior": senior}
    return features | {"label": label, "expert:junior": answers[0], "expert:senior": answers[1]}


# Each expert is right only where it is skilled, and no score tells those rows apart.
ROWS = [
    *[case(0.001, "low", 0.9, 0.9, ("low", "high"))] * 120,
    *[case(0.3, "high", 0.99, 0.6, ("high", "low"))] * 30,
    *[case(0.3, "low", 0.99, 0.6, ("low", "high"))] * 20,
    *[case(0.3, "high", 0.6, 0.99, ("low", "high"))] * 10,
    *[case(0.3, "low", 0.6, 0.99, ("high", "low"))] * 20,
]


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    def evaluated(*flags, rows=ROWS, validation=ROWS, drawn=False):
        if not drawn:  # The charts take most of the time.
            monkeypatch.setattr("training.report.html_page.as_html", lambda *_: "")
        with (tmp_path / "rows.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, [*rows[0], "split"])
            writer.writeheader()
            for start, (split, part) in enumerate([("test", rows), ("validation", validation)]):
                # No two inputs are the same.
                junior = list(rows[0])[2]
                apart = ({junior: row[junior] + (2 * index + start) * 1e-7} for index, row in enumerate(part))
                writer.writerows(row | own | {"split": split} for row, own in zip(part, apart, strict=True))
        paths = ["--store", tmp_path, "--data", tmp_path / "rows.csv", "--html", tmp_path / "r.html"]
        main([*map(str, paths), *flags])
        text = " ".join(capsys.readouterr().out.split())
        return json.loads((tmp_path / "r.json").read_text()), text, (tmp_path / "r.html").read_text()

    monkeypatch.setattr("training.evaluation.comparison._CURVE_POINTS", 2)
    publish_team(tmp_path, classes=("low", "high"))
    return evaluated


def costs(report):
    return {name: each["system_cost"]["value"] for name, each in report["comparison"]["results"].items()}


def test_a_team_under_unequal_costs(run):
    report, text, html = run("--costs", MISS, "--current-band", "0.2", "0.5", drawn=True)
    wanted = {"deferral": 4, "simple_rule": 20, "confidence_threshold": 20, "model_alone": 20, "oracle": 2}
    assert costs(report) == pytest.approx(costs(report) | wanted | {"current_rule": 64, "expert_alone": 70})
    assert (report["verdict"]["code"], report["rule_verdict"]["code"]) == ("deferral_wins", "deferral_wins")
    simple = report["comparison"]["results"]["simple_rule"]
    assert (report["watched_class"], simple["recall"], simple["precision"]) == ("high", 100, 50)
    junior, senior = report["experts"]
    assert (junior["name"], junior["share"], senior["share"]) == ("junior", 25, 15)
    assert (junior["accuracy"]["value"], junior["accuracy_when_asked"], junior["best_at"]) == (85, 100, ["low", "high"])
    assert (junior["cost_without"]["value"], senior["cost_without"]["value"]) == pytest.approx((11.5, 12.5))
    assert "higher junior" in junior["sent"]
    assert "Answering 'low' when the truth is 'high' costs 10." in text
    assert "The best simple rule reviews nothing, and answers 'high' when its score is over 0.15" in text
    assert "What each expert adds" in html
    assert not report["estimation"]


def test_the_rival_and_its_expert_are_never_chosen_on_test_rows(run):
    # On the test rows the junior is never wrong, and the senior is wrong on 20 of the doubtful ones.
    validation = [row | {"expert:senior": row["label"]} for row in ROWS]
    rows = [row | {"expert:junior": row["label"]} for row in [*validation[:150], *ROWS[150:]]]
    report, text, _ = run(rows=rows, validation=validation)
    rule = report["comparison"]["tuned"]["simple_rule"]
    assert (rule["expert"], report["comparison"]["best_expert"]) == ("senior", "senior")
    assert costs(report)["simple_rule"] == pytest.approx(14)
    assert "sends to 'senior' whatever has a score for 'high' from 0.151 to 1" in text


def specialists(on_low, on_high):
    """The model is right on 60% of each class. Each expert is always right on one class, and never on the other."""
    return [
        case(high, label, 0.9, 0.9, (label, label)) | {f"expert:{on_low}": "low", f"expert:{on_high}": "high"}
        for label, highs in [("low", [0.3] * 30 + [0.7] * 20), ("high", [0.7] * 30 + [0.3] * 20)]
        for high in highs
    ]


@pytest.mark.parametrize(
    ("on_test_rows", "accuracy", "lead"), [(("junior", "senior"), 100, 40), (("senior", "junior"), 0, -60)]
)
def test_a_class_is_judged_by_its_specialist_on_the_validation_rows(run, on_test_rows, accuracy, lead):
    report = run(rows=specialists(*on_test_rows), validation=specialists("junior", "senior"))[0]
    found = {
        each["name"]: (each["expert"], each["expert_accuracy"], each["expert_lead"]["value"])
        for each in report["classes"]
    }
    assert found == {"low": ("junior", accuracy, lead), "high": ("senior", accuracy, lead)}


def test_money_changes_every_cost_that_is_shown_and_none_in_the_json(run):
    report, text, html = run("--costs", MISS, "--mistake-value", "250", "--against", "default", drawn=True)
    assert (costs(report)["deferral"], report["goals"]["mistake_value"]) == (pytest.approx(4), 250)
    page = " ".join(re.sub("<[^>]*>", " ", html).split())
    for shown in (text, page):
        assert "Deferral pays: it beats the model alone by 4,000 in money per 100 inputs" in shown
        assert "a mistake that costs 1 is worth 250, so a review costs 25." in shown
        assert "serve this bundle with c0 = 0.1, and costs as in this report." in shown
        for figures in ("Deferral 1,000 (", "System cost 1,000 1,000 +0 (", " 2,875 +1,875 ("):
            assert figures in shown
    assert "Money saved per 100 inputs 4,000 against the model alone Cost per 100 inputs 1,000 5,000 with" in page


def test_an_experts_own_c0_and_the_advice_that_moves_it(run):
    report = run("--expert-c0", "SENIOR=0.35", "--accuracy", "0.99", "--deferral-rate", "0.25")[0]
    assert [each["share"] for each in report["experts"]] == [25, 0]
    assert costs(report)["deferral"] == pytest.approx(7.5)
    _, by_rate, by_accuracy = report["settings"]
    assert (by_rate["deferral_rate"]["value"], by_accuracy["accuracy"]["value"]) == (25, 100)
    assert by_accuracy["expert_c0"] == {"senior": pytest.approx(by_accuracy["c0"] + 0.25)}
    again = run("--c0", str(by_accuracy["c0"]), "--expert-c0", f"senior={by_accuracy['expert_c0']['senior']}")[0]
    assert again["comparison"]["results"]["deferral"]["accuracy"]["value"] == 100


def test_it_says_how_missing_answers_were_estimated_and_when_nothing_checks_them(run):
    rows = [row | {("expert:junior", "expert:senior")[index % 2]: ""} for index, row in enumerate(ROWS)]
    report, text, _ = run(rows=rows, validation=rows)
    assert "20% of the rows lack an answer" in text
    assert "(a doubly robust estimate)" in text
    assert "the costs there were estimated" in text
    assert costs(report)["deferral"] == pytest.approx(4, abs=0.5)
    assert report["verdict"]["headline"].endswith("it beats a tuned confidence threshold")
    rows = [row | {"junior": 0.85, "senior": 0.85} for row in rows]
    chain = run("--max-experts", "2", "--combine", "--c0", "0.001", "--costs", MISS, rows=rows, validation=rows)[0]
    assert chain["comparison"]["unchecked"] > 10
    assert "the channels stand alone" in chain["estimation"][0]


def test_an_expert_with_no_answers_is_left_out(run):
    rows = [row | {"expert:senior": ""} for row in ROWS]
    report, text, _ = run(rows=rows, validation=rows)
    assert [each["name"] for each in report["experts"]] == ["junior"]
    assert "no answers from the bundle's experts 'senior'" in text
    assert not report["estimation"]


def test_costs_default_to_the_bundles(run, tmp_path):
    publish_team(tmp_path, "dear", classes=("low", "high"), costs=json.loads(MISS))
    assert costs(run("--model", "dear")[0])["expert_alone"] == pytest.approx(70)
    assert costs(run("--model", "dear", "--costs", "{}")[0])["expert_alone"] == pytest.approx(25)


@pytest.mark.parametrize(("table", "rate"), [(None, 0), ("distance", 40), ({"low": {"high": 1}}, 40)])
def test_a_table_of_equal_costs_is_scored_as_it_is_served(run, tmp_path, table, rate):
    """The graph's own gain is never above 0 here, so only the channel defers."""
    first = publish_team(tmp_path, "one", experts=("junior",), classes=("low", "high"))
    model = onnx.load(first.model_path)
    next(node for node in model.graph.node if node.output == ["gain"]).input[0] = "confidence"
    fields = {"spec": first.manifest.input, "classes": ("low", "high"), "experts": ("junior",), "costs": table}
    bundle = publish(tmp_path, "flat", model=model, files=first.channels.files(), **fields)
    inputs = [{"low": row["low"], "high": row["high"], "junior": 0.99} for row in ROWS]
    rows = [
        each | {"label": row["label"], "expert": row["expert:junior"]} for each, row in zip(inputs, ROWS, strict=True)
    ]

    served = deferral.load(bundle.reference, store=tmp_path).decide(inputs)
    report = run("--model", "flat", "--against", "flat", rows=rows, validation=rows)[0]
    assert 100 * sum(each.decision == "defer" for each in served) / len(served) == rate
    assert report["comparison"]["results"]["deferral"]["deferral_rate"] == rate
    assert (report["against"]["deferral_rate"]["other"], report["goals"]["costs"]) == (rate, table)
    assert report["accuracy_curve"]
    assert "simple_rule" not in costs(report)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--model old --combine", "--combine needs a channel.*refit it"),
        ("--model old --max-experts 2", "--max-experts needs a channel.*refit it"),
        ("--model old --costs distance", "--costs needs a channel.*refit it"),
        ("--model old --current-band 0.1 0.3", "for two classes"),
        ("--current-band 0.3 0.1", "lower score first"),
        ("--current-band 0.1 0.3 --current-threshold 0.8", "not allowed with"),
        ("--expert-c0 intern=0.1", "no expert 'intern', only 'junior', 'senior'"),
        ("--expert-c0 junior=0.1 Junior=0.2", "twice"),
        ("--expert-c0 junior", "a name and its c0"),
        ("--expert-c0 junior=nan", "from 0 to 1000"),
        ("--max-experts 0", "from 1 to 10"),
        ('--costs {"hi":{"low":2}}', "'hi' is not one of the model's classes"),
    ],
)
def test_what_cant_be_asked_is_refused(run, tmp_path, capsys, flags, cause):
    publish(tmp_path, "old", spec=ROW)
    with pytest.raises(SystemExit) as raised:
        run(*flags.split())
    assert re.search(cause, f"{raised.value} {capsys.readouterr().err}")


def test_long_names_that_differ_only_at_the_end_are_shown_whole(run, tmp_path):
    names = {each: f"accounts/fireworks/models/llama-v3p1-405b-instruct-long-context-{each}" for each in TEAM}
    publish_team(tmp_path, "long", experts=tuple(names.values()), classes=("low", "high"))
    rows = [{re.sub("junior|senior", lambda name: names[name[0]], key): row[key] for key in row} for row in ROWS]
    _, text, html = run("--model", "long", rows=rows, validation=rows, drawn=True)
    for name in names.values():
        assert f" {name} 0.1 " in text
        assert f"<b>{name}</b>" in html
