"""--guarantee and --against through the command, on hand-made rows."""

import csv
import json

import numpy as np
import pytest

from model_store.manifest import HeldOut
from model_store.paired import paired_difference
from tests.kit.bundles import CLASSES, ROW, publish, publish_team, row, team_row
from tests.kit.in_process import InProcess
from training.data import DataOptions, load_dataset
from training.evaluate import main
from training.evaluation.fitted_rows import record

GUARANTEE = ("--guarantee", "0.95")


def case(gain, label="cat", expert=None):
    """The model says cat."""
    features = row(0.9 - gain, 0.9)["features"]
    return features | {"label": label, "expert": label if expert is None else expert}


# The expert errs once, so its answers are not taken for labels. Asking about foxes gives 90%, and dogs too, 100%.
ROWS = [*[case(0.01)] * 159, case(0.01, expert="fox"), *[case(0.3, "dog")] * 20, *[case(0.6, "fox")] * 20]


def write(path, **splits):
    rows = [each | {"split": split} for split, part in splits.items() for each in part]
    first = next(iter(rows[0]))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        # No two inputs are the same.
        writer.writerows(each | {first: each[first] + index * 1e-6} for index, each in enumerate(rows))
    return str(path)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    def evaluated(*flags, test=ROWS, validation=None, data=None):
        data = data or write(tmp_path / "rows.csv", test=test, validation=validation or test)
        main(["--store", str(tmp_path), "--data", data, "--html", str(tmp_path / "r.html"), *flags])
        report = json.loads((tmp_path / "r.json").read_text())
        return report | {"text": " ".join(capsys.readouterr().out.split()), "html": (tmp_path / "r.html").read_text()}

    charts = dict.fromkeys(["cost", "accuracy", "confidence", "expert_accuracy"], ())
    monkeypatch.setattr("training.report.html_page.charts", lambda _: charts)
    monkeypatch.setattr("training.evaluation.comparison._CURVE_POINTS", 2)
    publish(tmp_path, spec=ROW)
    return evaluated


def fitted_on(store, name, data):
    options = DataOptions(data=data)
    dataset = load_dataset(options, classes=CLASSES, features=ROW.features)
    held_out = HeldOut(
        rows=len(dataset.rows("test")),
        model_accuracy=1,
        expert_accuracy=1,
        deferral_rate=0,
        system_cost={},
        gain_percentiles=[0] * 101,
    )
    recipe = {"data": options.model_dump(mode="json")}
    publish(store, name, spec=ROW, recipe=recipe, fitted_rows=record(dataset, ROW), held_out=held_out)


def test_a_guarantee_defers_more_than_the_estimate_and_says_what_it_promises(run):
    report = run("--accuracy", "0.9", *GUARANTEE)
    found, estimate = report["guarantee"], report["settings"][-1]
    assert (estimate["goal"], estimate["deferral_rate"]["value"]) == ("accuracy", 10)
    assert (found["certified"], found["deferral_rate"], found["goals"][0]["rows"]) == (True, 20, 200)
    assert found["policy"] == {"c0": found["c0"], "costs": None, "combine": False, "max_experts": 1}
    for page in (report["text"], report["html"]):
        assert "With 95% confidence, on traffic like these rows, at least 90% of the final labels are right." in page
        assert "default@1, whose graph" in page
        assert "random sample of the traffic" in page


@pytest.mark.parametrize(
    ("goals", "rate"),
    [
        (["--accuracy", "0.7"], 0),
        (["--agreement", "0.85"], 10),
        (["--recall", "FOX=0.8"], 10),
        (["--accuracy", "0.7", "--recall", "fox=0.8", "dog=80%"], 20),
    ],
)
def test_each_goal_gets_the_cheapest_c0_with_or_without_a_guarantee(run, goals, rate):
    report = run(*goals, *GUARANTEE)
    assert report["guarantee"]["deferral_rate"] == report["settings"][-1]["deferral_rate"]["value"] == rate


def test_too_few_rows_say_what_they_could_certify_and_how_many_it_takes(run):
    found = run("--recall", "dog=0.95", *GUARANTEE)["guarantee"]
    assert (found["certified"], found["c0"], found["policy"], found["more_rows"]) == (False, None, None, 390)
    assert "the recall of 'dog' is 100.0% on 20 rows, which can certify 86.0% but not 95%" in found["statement"]


@pytest.mark.parametrize(
    ("rows", "why"),
    [
        ([case(0.01, expert="")] * 160 + ROWS[160:], "The answers are no fair sample"),
        ([each | {"expert": ""} if index % 2 else each for index, each in enumerate(ROWS)], "100 of the 200 rows lack"),
        ([each | {"expert": each["label"]} for each in ROWS], "Ask for --agreement"),
    ],
)
def test_rows_that_cant_show_it_certify_nothing(run, rows, why):
    found = run("--accuracy", "0.9", *GUARANTEE, test=rows)["guarantee"]
    assert (found["certified"], found["c0"], found["more_rows"]) == (False, None, None)
    assert why in found["statement"]


def test_the_model_alone_is_certified_with_no_answers_and_a_rule_with_no_validation_rows(run, tmp_path):
    alone = run("--accuracy", "0.7", *GUARANTEE, test=[each | {"expert": ""} for each in ROWS])
    assert alone["guarantee"]["c0"] == 1000
    assert "No input is sent for review" in alone["text"]
    found = run("--accuracy", "0.9", *GUARANTEE, data=write(tmp_path / "test.csv", test=ROWS))["guarantee"]
    assert found["deferral_rate"] == 20


def test_agreement_needs_no_truth(run):
    report = run("--agreement", "0.85", *GUARANTEE, test=[each | {"label": ""} for each in ROWS])
    assert report["guarantee"]["deferral_rate"] == 10
    assert "Nothing shows how often it is right" in report["text"]


def test_an_export_certifies_nothing(run):
    cases = [each | {"label_source": "truth"} for each in ROWS]
    found = run("--agreement", "0.5", *GUARANTEE, test=cases)["guarantee"]
    assert not found["certified"]
    assert "exported cases" in found["statement"]


def test_copies_count_once(run, tmp_path):
    lines = [f"0.{index % 20 + 70},0.9,0,cat,{'cat' if index else 'dog'},test" for index in range(400)]
    (tmp_path / "copies.csv").write_text(
        "\n".join(["confidence,expert_accuracy,class,label,expert,split", *lines, "0.1,0.9,0,cat,cat,validation"])
    )
    found = run("--accuracy", "0.9", *GUARANTEE, data=str(tmp_path / "copies.csv"))["guarantee"]
    assert (found["certified"], found["goals"][0]["rows"]) == (False, 20)


def test_rows_that_the_bundle_or_its_expert_was_fitted_on_dont_certify(run, tmp_path):
    fitted_on(tmp_path, "taught", write(tmp_path / "fit.csv", train=ROWS[:50], validation=ROWS[50:70], test=ROWS[:1]))
    for flags in (["--model", "taught"], ["--expert", "model:taught"]):
        assert run(*flags, "--accuracy", "0.5", *GUARANTEE)["guarantee"]["goals"][0]["rows"] == 130


def test_a_service_with_the_certified_policy_gives_the_certified_labels(run, tmp_path, request):
    publish_team(tmp_path, "team")
    random, rows = np.random.default_rng(0), []
    for _ in range(60):
        chances, skills = random.dirichlet([0.5] * 3), random.uniform(0.7, 0.95, 2)
        label = random.choice(CLASSES, p=chances)
        junior, senior = (label if random.random() < skill else random.choice(CLASSES) for skill in skills)
        features = team_row(*chances, junior=skills[0], senior=skills[1])["features"]
        rows.append(features | {"label": label, "expert:junior": junior, "expert:senior": senior})
    policy = ["--expert-c0", "senior=0.13", "--combine", "--max-experts", "2", "--costs", '{"fox": {"cat": 3}}']
    found = run("--model", "team", *policy, "--accuracy", "0.84", *GUARANTEE, test=rows)["guarantee"]
    assert found["policy"]["experts"]["senior"]["c0"] == pytest.approx(found["c0"] + 0.03)

    (tmp_path / "experts.toml").write_text('[junior]\nkind = "queue"\n[senior]\nkind = "queue"')
    server = InProcess(tmp_path, "--store", tmp_path, "--model", "team", "--experts", tmp_path / "experts.toml").start()
    request.addfinalizer(server.stop)
    server.set_policy(**found["policy"])
    misses, asked = 0, []
    for each in rows:
        reply = server.predict({"features": {name: each[name] for name in (*CLASSES, "junior", "senior")}})
        while waiting := [step["expert"] for step in reply["consultations"] if step["status"] == "pending"]:
            claim = server.post("/reviews/claim", reviewer=waiting[0], expert=waiting[0])
            server.post(f"/reviews/{claim['id']}/answer", lease=claim["lease"], label=each[f"expert:{waiting[0]}"])
            reply = server.get(f"/decisions/{reply['id']}")
        misses += reply["label"] != each["label"]
        asked.append(len(reply["consultations"]))
    assert (misses, 100 * np.mean(np.array(asked) > 0)) == (found["goals"][0]["misses"], found["deferral_rate"])
    assert set(asked) == {0, 1, 2}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (GUARANTEE, "needs a goal"),
        (["--accuracy", "1", *GUARANTEE], "a goal of 100%"),
        (["--accuracy", "0.9", "--guarantee", "0.05"], "at least 0.5 and under 1"),
        (["--recall", "cow=0.9"], "no class 'cow'"),
        (["--recall", "cat=0.9", "Cat=0.8"], "twice"),
        (["--recall", "0.9"], "a class and a share"),
        (["--against", "nobody"], "nobody"),
        (["--against", "pictures"], "one takes rows, and the other images"),
    ],
)
def test_bad_flags_name_their_cause(run, tmp_path, capsys, flags, message):
    publish(tmp_path, "pictures")
    with pytest.raises(SystemExit) as stopped:
        run(*flags)
    assert message in f"{stopped.value}{capsys.readouterr().err}"


def test_against_compares_row_by_row(run, tmp_path):
    publish(tmp_path, "dogs", spec=ROW, shift=1)
    report = run("--against", "dogs", "--c0", "0.5")
    found = report["against"]
    assert (found["rows"], found["labels_differ"], found["decisions_differ"]) == (200, 100, 0)
    figures = [
        found[name][side] for name in ("model_accuracy", "accuracy", "system_cost") for side in ("this", "other")
    ]
    assert figures == pytest.approx([80, 10, 90, 20, 15, 85])
    assert found["expected_cost"]["this"] == pytest.approx(0.8 * 11 + 0.1 * 40 + 0.1 * 60, abs=0.05)
    assert found["accuracy"]["difference"]["low"] == pytest.approx(100 * paired_difference(200, 160, 20).low)
    assert all("default@1 is clearly cheaper than dogs@1" in report[page] for page in ("text", "html"))


def test_against_matches_classes_by_name(run, tmp_path):
    publish(tmp_path, "other", spec=ROW, classes=("cow", "Dog", "CAT"), shift=2)
    found = run("--against", "other")["against"]
    assert (found["labels_differ"], found["accuracy"]["this"], found["accuracy"]["other"]) == (0, 100, 90)
    assert "lacks 'fox', so even a review can't get 20 rows right" in found["notes"][0]
    publish(tmp_path, "cows", spec=ROW, classes=("cow", "dog", "cat", "fox"))
    found = run("--against", "cows")["against"]
    assert (found["labels_differ"], found["accuracy"]["other"]) == (100, 20)
    assert found["system_cost"]["other"] == pytest.approx(82)


def test_against_leaves_out_what_the_other_was_fitted_on_even_in_the_same_file(run, tmp_path):
    fitted_on(tmp_path, "taught", write(tmp_path / "fit.csv", train=ROWS[:50], validation=ROWS[50:70], test=ROWS[:1]))
    found = run("--against", "taught")["against"]
    assert (found["rows"], found["headline"].startswith("These rows show no clear difference")) == (130, True)
    assert "70 test rows are left out" in found["notes"][0]
    data = write(tmp_path / "all.csv", train=ROWS[:100], validation=ROWS[100:150], test=ROWS[150:])
    fitted_on(tmp_path, "same", data)
    assert run("--against", "same", "--ignore", "split", data=data)["against"]["rows"] < 50
