"""Whatever became of a fit's file, no row that it learnt from is tested in silence."""

import numpy as np
import pytest

from model_store.errors import DeferralError
from model_store.store import Store
from tests.kit.bundles import CLASSES, ROW, publish
from tests.kit.in_process import InProcess
from tests.training.test_evaluate import case, write
from tests.training.test_replay import replay
from training.data import DataOptions, load_dataset
from training.evaluation.fitted_rows import record
from training.report.row_choice import prepare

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


@pytest.mark.parametrize(
    ("bundle", "cause"),
    [({"recorded": False}, "has no record of its test rows"), ({"seed": 1}, "drew another split")],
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
