"""Whatever became of a fit's file, no row that it learnt from is tested in silence."""

import numpy as np
import pytest

from model_store.errors import DeferralError
from model_store.inputs import Feature, RowSpec, ScoreSpec
from model_store.store import Store
from tests.kit.bundles import CLASSES, ROW, publish
from tests.kit.in_process import InProcess
from tests.training.test_evaluate import case, write
from tests.training.test_replay import replay
from training.data import DataOptions, load_dataset
from training.evaluation.fitted_rows import FitRecord, match_rows, record
from training.fitting.retraining import refit_flags
from training.report.row_choice import prepare, seen_by

ROWS = [case(gain, False, True, True) for gain in np.random.default_rng(0).exponential(2e-2, 700).round(9).tolist()]
FITTED, NEW = ROWS[:500], ROWS[500:]
SHUFFLED = [FITTED[index] for index in np.random.default_rng(1).permutation(500)]
FILES = {"copy": FITTED, "shuffled": SHUFFLED, "subset": SHUFFLED[:200], "superset": NEW + SHUFFLED, "new": NEW}


def fit(folder, rows=FITTED, *, recorded=True, seed=0):
    """A bundle as if fitted, and its test rows. With a `seed`, its recipe no longer gives the split that it had."""
    options = DataOptions(data=write(folder / "fitted.csv", rows))
    dataset = load_dataset(options.model_copy(update={"seed": seed}), classes=CLASSES, features=ROW.features)
    fields = {"recipe": {"data": options.model_dump(mode="json")}, "fitted_rows": record(dataset, ROW)}
    publish(folder / "models", spec=ROW, **(fields if recorded else fields | {"fitted_rows": None}))
    return [rows[index] for index in dataset.rows("test")]


def trial(folder, **given):
    store = Store(folder / "models")
    return prepare(store.open("default"), store, given, None, "cpu")


@pytest.mark.parametrize("original", ["kept", "gone", "overwritten"])
@pytest.mark.parametrize("name", FILES)
def test_a_learnt_row_is_left_out_refused_or_owned_up_to(tmp_path, original, name):
    held_out = fit(tmp_path)
    data = write(tmp_path / ("fitted.csv" if original == "overwritten" else "other.csv"), FILES[name])
    if original == "gone":
        (tmp_path / "fitted.csv").unlink()
    if name != "copy" and (original == "overwritten" or (original == "gone" and name != "new")):
        with pytest.raises(DeferralError, match="can't be told apart"):
            trial(tmp_path, data=data)
        return
    found = trial(tmp_path, data=data)
    tested = [FILES[name][index] for index in found.test.indices]
    if original == "gone" and name != "copy":
        assert "hold only if none of them was fitted on" in found.doubts[0]
        return
    assert all(row in held_out + NEW for row in tested)
    assert not found.doubts
    if name in ("copy", "shuffled"):
        assert len(tested) == len(held_out)


def test_a_copy_with_fewer_digits_keeps_the_fits_split(tmp_path):
    held_out = fit(tmp_path)
    rounded = [row | {"expert_accuracy": round(row["expert_accuracy"], 4)} for row in FITTED]
    found = trial(tmp_path, data=write(tmp_path / "rounded.csv", rounded))
    assert [FITTED[index] for index in found.test.indices] == held_out
    assert "each keeps the split that it had" in found.notices[-1]


def match(folder, spec, fitted, now, given):
    """Matches the rows `given` with those of a fit whose file held `fitted`, and holds `now`."""
    options = DataOptions(data=write(folder / "fitted.csv", fitted))
    fit = FitRecord(name="default", version=1, classes=("a", "b"), input=spec, recipe={"data": options})
    fit.rows = record(fit.load(options), spec)
    write(folder / "fitted.csv", now)
    other = fit.options_with({"data": write(folder / "other.csv", given)})
    return match_rows(fit, fit.load(other), other)


@pytest.mark.parametrize("edit", [{"x": 12}, {"shop": "s1"}])
def test_a_copy_with_an_edited_value_is_scored_as_it_is(tmp_path, edit):
    rows = [{"x": row + 0.5, "shop": f"s{row}", "label": "ab"[row % 2]} for row in range(500)]
    spec = RowSpec(features=(Feature(name="x"), Feature(name="shop", categories=[row["shop"] for row in rows])))
    known = match(tmp_path, spec, rows, rows, [rows[0] | edit, *rows[1:]])
    assert next(known.dataset.inputs.raw([0])).items() >= edit.items()


def test_new_rows_with_coarse_scores_are_tested_with_a_caution_after_the_fits_log_has_grown(tmp_path):
    log = [{"score:b": row % 20 / 20, "label": "ab"[row % 3 % 2]} for row in range(300)]
    spec = ScoreSpec(features=(Feature(name="score:b"),), reading="probabilities", unscored="a")
    known = match(tmp_path, spec, log[:200], log, log[200:])
    assert known.unseen.all()
    assert "Many rows have the same scores" in known.doubts[0]


@pytest.mark.parametrize("names_its_test_rows", [False, True])
def test_a_bundle_of_format_2_keeps_its_split_of_near_duplicates_and_its_refit_does_not(tmp_path, names_its_test_rows):
    random = np.random.default_rng(0)
    points = random.random((60, 3)).repeat(3, axis=0) + random.normal(0, 1e-4, (180, 3))
    rows = [case(gain, unsure, True, True) | {"confidence": sure} for gain, unsure, sure in points.tolist()]
    if names_its_test_rows:
        rows = [row | {"split": "test" if index < 30 else "train"} for index, row in enumerate(rows)]
    data = {"data": write(tmp_path / "fitted.csv", rows), "copies_together": True}
    then, today = (
        load_dataset(DataOptions(**data, near_duplicates_together=near), classes=CLASSES, features=ROW.features)
        for near in (False, True)
    )
    assert then.splits.tolist() != today.splits.tolist()
    fields = {"spec": ROW, "recipe": {"data": data}}
    old = publish(tmp_path / "models", format_version=2, fitted_rows=record(then, ROW), **fields)
    new = publish(tmp_path / "models", fitted_rows=record(today, ROW), **fields)

    found = trial(tmp_path)
    assert (found.own_data, found.doubts, found.dataset.splits.tolist()) == (True, [], then.splits.tolist())
    newer = prepare(new, Store(tmp_path / "models"), {}, None, "cpu")
    assert newer.dataset.splits.tolist() == today.splits.tolist()
    assert np.flatnonzero(seen_by(old, newer).unseen).tolist() == then.rows("test").tolist()
    with InProcess(tmp_path) as server:
        assert f"requests {len(then.rows('test'))} " in replay(server.url)[1]
    assert DataOptions(**refit_flags(old.manifest)["data"]).near_duplicates_together


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [({"recorded": False}, "has no record of its test rows"), ({"seed": 1}, "doesn't give the test rows")],
)
def test_where_the_test_rows_are_unknown_only_new_rows_are_tested(tmp_path, bundle, cause):
    fit(tmp_path, **bundle)
    for given in ({}, {"data": write(tmp_path / "shuffled.csv", SHUFFLED)}):
        with pytest.raises(DeferralError, match=f"{cause}.* again, or pass --data with new rows"):
            trial(tmp_path, **given)
    found = trial(tmp_path, data=write(tmp_path / "grown.csv", NEW + FITTED))
    assert sorted([*found.test.indices, *found.validation.indices]) == list(range(len(NEW)))
    assert found.doubts


def test_with_no_record_the_test_rows_that_the_data_names_are_used_with_a_caution(tmp_path):
    rows = [row | {"split": ("train", "validation", "test")[index % 3]} for index, row in enumerate(FITTED)]
    held_out, found = fit(tmp_path, rows, recorded=False), trial(tmp_path)
    assert [rows[index] for index in found.test.indices] == held_out
    assert "has no record of its rows" in found.doubts[0]


def test_a_replay_sends_no_learnt_row(tmp_path):
    held_out, data = fit(tmp_path), write(tmp_path / "other.csv", SHUFFLED)
    with InProcess(tmp_path) as server:
        output = replay(server.url, "--data", data)[1]
        sent = [each["gain"] for each in server.http.get("/decisions?limit=200").json()["decisions"]]
        (tmp_path / "fitted.csv").unlink()
        status, without_original = replay(server.url, "--data", data)
    assert "each keeps the split that it had. Sending" in output
    assert sorted(sent) == pytest.approx(sorted(row["expert_accuracy"] for row in held_out), abs=1e-6)
    assert status == 1
    assert "can't be told apart" in without_original
