import csv
import json
import re
import subprocess
import sys

import pytest
from matplotlib.figure import Figure

from model_store.manifest import FittedExpert
from model_store.store import Store
from tests.kit.bundles import CLASSES, IMAGE, ROW, picture, publish
from training.data import DataOptions, load_dataset
from training.evaluate import main
from training.evaluation.fitted_rows import record
from training.report.c0_advice import Goals
from training.report.evaluation import evaluate
from training.report.row_choice import prepare


def case(gain, unsure, model_right, expert_right):
    """The model says cat, with a top score of 0.67, or 0.49 if unsure. None is an expert who wasn't asked."""
    label = "cat" if model_right else "dog"
    expert = "" if expert_right is None else label if expert_right else "fox"
    return {"confidence": 0.0, "expert_accuracy": gain, "class": 0.4 * unsure, "label": label, "expert": expert}


EASY = case(0, False, True, False)
HARD = case(0.9, True, False, True)
HIDDEN = case(0.9, False, False, True)  # Only the gain sees it.
MISSED = case(0, True, False, True)  # Only the top score sees it.


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def split(test, validation=None):
    return [row | {"split": "test"} for row in test] + [row | {"split": "val"} for row in validation or test]


def distinct(count, start=0):
    return [case(index / 1000, False, True, True) for index in range(start, start + count)]


def evaluation(folder, rows, threshold=None, **fields):
    bundle = publish(folder, spec=ROW, **fields)
    trial = prepare(bundle, Store(folder), {"data": write(folder / "rows.csv", rows)}, None, "cpu")
    return evaluate(trial, Goals(0.1, threshold))


@pytest.mark.parametrize(
    ("rows", "code"),
    [
        ([EASY] * 150 + [HIDDEN] * 50, "deferral_wins"),
        ([EASY] * 150 + [HARD] * 50, "threshold_as_good"),
        ([EASY] * 150 + [HARD] * 48 + [HIDDEN] * 2, "threshold_as_good"),
        ([EASY] * 150 + [MISSED] * 50, "threshold_better"),
        ([EASY] * 150 + [case(0.9, True, False, False)] * 50, "expert_not_worth_asking"),
        ([EASY] * 38 + [HIDDEN] * 2, "inconclusive"),
        ([EASY] * 20 + [HARD] * 18 + [HIDDEN] * 2, "inconclusive"),
        ([EASY] * 10 + [HIDDEN] * 10, "inconclusive"),
        ([case(0.9, True, False, None)] * 50, "no_expert_answers"),
    ],
)
def test_the_verdict_claims_only_what_the_rows_support(tmp_path, rows, code):
    assert evaluation(tmp_path, split(rows)).verdict.code == code


@pytest.mark.parametrize(
    ("hard", "code", "saving"),
    [(HIDDEN, "deferral_wins", 22.5), (HARD, "rule_as_good", 0), (MISSED, "rule_better", -22.5)],
)
def test_a_user_learns_how_their_rule_compares(tmp_path, hard, code, saving):
    found = evaluation(tmp_path, split([EASY] * 150 + [hard] * 50), threshold=0.6)
    assert found.rule_verdict.code == code
    assert found.comparison.results["current_rule"].saving.value == pytest.approx(saving)


def test_costs_leave_out_unasked_rows_and_the_threshold_comes_from_validation(tmp_path):
    test = [EASY] * 30 + [HARD] * 10 + [case(0.9, True, False, None)] * 60
    found = evaluation(tmp_path, split(test, validation=[EASY, case(0, True, True, False)]))
    costs = {name: result.system_cost.value for name, result in found.comparison.results.items()}
    assert costs == pytest.approx(
        {
            "deferral": 2.5,
            "confidence_threshold": 25,
            "model_alone": 25,
            "expert_alone": 85,
            "random": 40,
            "oracle": 2.5,
        }
    )
    assert "40 of 100 test rows" in found.notices[0]
    assert any("unlike the rest" in caution for caution in found.cautions)
    at_a_quarter = next(point for point in found.accuracy_curve if point.deferral_rate == 25)
    assert [at_a_quarter.accuracy[name].value for name in ("deferral", "random")] == [100, 62.5]
    assert [(each.name, each.expert_lead.value) for each in found.classes] == [("dog", 100), ("cat", -100)]
    assert found.reliability["confidence"].calibration_error == pytest.approx(30)


@pytest.fixture
def fitted(tmp_path):
    """A bundle as if it had been fitted on 100 unsplit rows, and the test rows of that fit."""
    options = DataOptions(data=write(tmp_path / "fitted.csv", distinct(100)))
    dataset = load_dataset(options, classes=CLASSES, features=ROW.features)
    test, recipe = dataset.rows("test"), {"data": options.model_dump(mode="json")}
    bundle = publish(tmp_path, spec=ROW, recipe=recipe, fitted_rows=record(dataset, ROW))
    return lambda **given: prepare(bundle, Store(tmp_path), given, None, "cpu"), set(test)


def test_the_fits_own_test_rows_are_used_even_if_the_file_has_moved(fitted, tmp_path):
    trial, test = fitted
    assert set(trial().test.indices) == test
    moved = (tmp_path / "fitted.csv").rename(tmp_path / "moved.csv")
    assert set(trial(data=str(moved)).test.indices) == test


def test_another_file_is_used_whole_less_the_rows_that_were_fitted_on(fitted, tmp_path):
    trial, test = fitted
    found = trial(data=write(tmp_path / "grown.csv", distinct(300)))
    assert sorted([*found.test.indices, *found.validation.indices]) == sorted(test | set(range(100, 300)))
    assert "80 of 300 rows repeat" in " ".join(found.notices)


def test_an_unchecked_overlap_is_owned_up_to(fitted, tmp_path):
    (tmp_path / "fitted.csv").unlink()
    assert "weren't checked" in fitted[0](data=write(tmp_path / "new.csv", distinct(50, 100))).doubts[0]


@pytest.mark.parametrize("rows", [distinct(120), distinct(100)[::-1]])
def test_unsplit_data_that_changed_since_the_fit_is_refused(fitted, tmp_path, rows):
    write(tmp_path / "fitted.csv", rows)
    with pytest.raises(SystemExit, match="can't be told apart"):
        main(["--store", str(tmp_path), "--html", str(tmp_path / "report.html")])


def run(folder, rows, *flags):
    data = write(folder / "rows.csv", rows)
    main(["--store", str(folder), "--data", data, "--html", str(folder / "out" / "report.html"), *flags])
    return (folder / "out" / "report.html").read_text(), json.loads((folder / "out" / "report.json").read_text())


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing takes most of a report's time, and the tests that count charts still do it."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


def test_the_report_on_1000_classes_stands_alone_and_keeps_text_as_text(tmp_path, capsys):
    classes = [f"<script>$\\frac{{{index}$ 猫" for index in range(1000)]
    simulated = FittedExpert(kind="specialist", name="specialist:500:0.9", simulated=True)
    publish(tmp_path, spec=ROW, classes=classes, expert=simulated, calibrated=False)
    rows = [{"confidence": -9, "expert_accuracy": n % 30, "class": n, "label": classes[n]} for n in range(1000)]
    page, figures = run(tmp_path, rows, "--current-threshold", "0.8", "--deferral-rate", "20%", "--c0", "0.2")
    assert "&lt;script&gt;$" in page
    assert "<script" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("data:image/svg+xml") == 6
    assert "with a simulated expert" in page
    assert "The expert is simulated" in capsys.readouterr().out
    assert (len(figures["classes"]), figures["comparison"]["c0"]) == (700, 0.2)
    assert 30 <= figures["settings"][-1]["c0"] <= 34


@pytest.mark.parametrize(("flags", "charts"), [([], 1), (["--expert", "model:default", "--accuracy", "1"], 6)])
def test_images_are_shown_with_or_without_an_expert(tmp_path, capsys, flags, charts):
    publish(tmp_path, spec=IMAGE, classes=("cat", "dog"))
    (tmp_path / "a.png").write_bytes(picture())
    page, figures = run(tmp_path, [{"image": "a.png", "label": label} for label in ("cat", "dog") * 30], *flags)
    assert (page.count("data:image/png"), page.count("data:image/svg+xml")) == (12, charts)
    assert figures["rows"]["test"] + figures["rows"]["validation"] == 60
    assert ("Out of reach" in capsys.readouterr().out) == bool(flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "fitted on no data; pass --data"),
        (["--expert", "specialist:x"], "--expert must be"),
        (["--mistake-value", "0"], "--mistake-value 0"),
        (["--mistake-value", "nan"], "--mistake-value nan"),
        (["--json", "rows.csv"], "ends in .json"),
        (["--model", "other"], "there is no model 'other'"),
    ],
)
def test_a_mistake_is_named(tmp_path, flags, message):
    publish(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(["--store", str(tmp_path), *flags])


@pytest.mark.parametrize("threshold", ["0", "0.09", "0.5"])
@pytest.mark.usefixtures("no_charts")
def test_no_win_is_claimed_over_a_rule_that_cannot_review(tmp_path, capsys, threshold):
    publish(tmp_path, spec=ROW, classes=("cat", "dog"))
    rows = [row | {"expert": row["label"]} for row in [EASY] * 150 + [HIDDEN] * 50]
    rows[0]["expert"] = "dog"  # With no mistake at all, the labels would pass for a copy of the answers.
    _, figures = run(tmp_path, split(rows), "--current-threshold", threshold)
    assert figures["rule_verdict"]["code"] == "inconclusive"
    assert "can never review anything" in figures["rule_verdict"]["headline"]
    assert [each["goal"] for each in figures["settings"]] == ["lowest_cost"]
    assert ("pass 0.91" in " ".join(capsys.readouterr().out.split())) == (threshold == "0.09")


def test_a_win_over_a_rule_that_happened_to_review_nothing_says_so(tmp_path):
    found = evaluation(tmp_path, split([EASY] * 150 + [HIDDEN] * 50), threshold=0.4)
    assert found.rule_verdict.headline.endswith("under 0.4, which reviews none of these rows")


@pytest.mark.usefixtures("no_charts")
def test_a_log_of_hard_rows_never_advises_sending_everything_to_the_expert(tmp_path, capsys):
    publish(tmp_path, spec=ROW)
    rows = [case(0, False, True, None)] * 900 + [HARD] * 60 + [MISSED] * 40
    page, figures = run(tmp_path, split(rows), "--accuracy", "0.9")
    text = " ".join(capsys.readouterr().out.split())
    assert figures["comparison"]["results"]["expert_alone"]["saving"]["high"] < 0
    assert figures["verdict"]["code"] == "inconclusive"
    assert "the model alone costs 10.00, Deferral 4.60, and the expert alone 10.00 to 100.00" in text
    assert "on all rows: defers 6.0% on the answered rows: accuracy 60.0%" in text
    assert 'No c0 is given for "An accuracy of 90%"' in text
    assert "On the 100 of 1000 test rows" in page


def test_a_log_that_covers_the_difference_still_shows_a_loss_to_the_users_rule(tmp_path):
    found = evaluation(tmp_path, split([case(0, False, True, None)] * 900 + [HARD] * 60 + [MISSED] * 40), 0.6)
    assert found.rule_verdict.code == "rule_better"
    assert found.rule_verdict.headline.endswith("on the rows that the expert answered")


def test_an_expert_not_worth_asking_gets_one_c0(tmp_path):
    found = evaluation(tmp_path, split([EASY] * 150 + [case(0.9, True, False, False)] * 50))
    assert "setting c0 to 1000" in found.verdict.advice
    assert [(each.c0, each.deferral_rate.value) for each in found.settings] == [(1000, 0)]


def test_an_uncalibrated_gain_that_pays_at_another_cut_is_not_turned_off(tmp_path):
    rows = [case(2, False, True, False)] * 150 + [case(5, False, False, True)] * 50
    found = evaluation(tmp_path, split(rows), calibrated=False)
    assert found.verdict.advice.startswith(
        f"Set c0 to {found.settings[0].c0}. At the same price, Deferral then saves 22.50"
    )
    assert "1000" not in " ".join([*found.verdict.reasons, found.verdict.advice])


@pytest.mark.parametrize(
    ("hard", "why"), [(case(0.9, True, False, False), "Both are wrong on 25.0%"), (MISSED, "the gain can't tell")]
)
@pytest.mark.usefixtures("no_charts")
def test_an_accuracy_out_of_reach_is_explained(tmp_path, hard, why):
    publish(tmp_path, spec=ROW)
    note = run(tmp_path, split([EASY] * 150 + [hard] * 50), "--accuracy", "0.9")[1]["settings"][-1]["note"]
    assert "the model is right on 75.0%" in note
    assert why in note


@pytest.mark.parametrize(("fitted_c0", "flags", "used"), [(0.1, [], 0.1), (1e300, [], 1000), (5000, ["--c0", "2"], 2)])
@pytest.mark.usefixtures("no_charts")
def test_the_report_says_whose_c0_it_used_and_advises_none_that_a_policy_refuses(tmp_path, fitted_c0, flags, used):
    publish(tmp_path, spec=ROW, c0=fitted_c0)
    page, figures = run(tmp_path, split([EASY] * 150 + [HIDDEN] * 50), *flags)
    assert figures["comparison"]["c0"] == used
    assert all(each["c0"] <= 1000 for each in figures["settings"])
    assert ("may not be your price" in page, "the c0 that you gave" in page) == (not flags, bool(flags))


def test_evaluating_needs_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, training.evaluate; assert 'torch' not in sys.modules"], check=True
    )
