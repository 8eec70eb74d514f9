import csv
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from model_store.manifest import FittedExpert, HeldOut
from model_store.store import Store
from tests.kit.bundles import CLASSES, IMAGE, ROW, picture, publish
from training.data import DataOptions, load_dataset
from training.evaluate import main
from training.report.evaluation import evaluate
from training.report.settings import Goals
from training.report.trial import prepare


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
    test = load_dataset(options, classes=CLASSES, features=ROW.features).rows("test")
    percentiles = np.percentile(test / 1000, np.arange(101)).tolist()
    figures = {"model_accuracy": 1, "expert_accuracy": 1, "deferral_rate": 0, "system_cost": {}}
    held_out = HeldOut(rows=len(test), gain_percentiles=percentiles, **figures)
    bundle = publish(tmp_path, spec=ROW, recipe={"data": options.model_dump(mode="json")}, held_out=held_out)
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


def test_the_report_on_1000_classes_stands_alone_and_keeps_text_as_text(tmp_path, capsys):
    classes = [f"<script>$\\frac{{{index}$ 猫" for index in range(1000)]
    simulated = FittedExpert(kind="specialist", name="specialist:500:0.9", simulated=True)
    publish(tmp_path, spec=ROW, classes=classes, expert=simulated, calibrated=False)
    rows = [{"confidence": -9, "expert_accuracy": n % 30, "class": n, "label": classes[n]} for n in range(1000)]
    page, figures = run(tmp_path, rows, "--current-threshold", "0.8", "--deferral-rate", "20%", "--c0", "0.2")
    assert "&lt;script&gt;$" in page
    assert "<script" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert page.count("data:image/svg+xml") == 4
    assert "with a simulated expert" in page
    assert "The expert is simulated" in capsys.readouterr().out
    assert (len(figures["classes"]), figures["comparison"]["c0"]) == (700, 0.2)
    assert 30 <= figures["settings"][-1]["c0"] <= 34


@pytest.mark.parametrize(("flags", "charts"), [([], 1), (["--expert", "model:default", "--accuracy", "1"], 4)])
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
        (["--json", "rows.csv"], "ends in .json"),
        (["--model", "other"], "there is no model 'other'"),
    ],
)
def test_a_mistake_is_named(tmp_path, flags, message):
    publish(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(["--store", str(tmp_path), *flags])


def test_evaluating_needs_no_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, training.evaluate; assert 'torch' not in sys.modules"], check=True
    )
