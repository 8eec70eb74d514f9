"""The benchmark behind the results table, on a small table with a team of two."""

import base64
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from benchmarks.results.meters import RunError, metered
from benchmarks.results.records import PeerRun, RowCosts, Served
from benchmarks.results.rivals import run_peer
from benchmarks.results.serving import served
from benchmarks.results.sets import SETS, Peer
from benchmarks.results.tables import full_table, lead, short_table, with_table
from benchmarks.results.threshold import Predictions, answered_test_rows, threshold_costs
from model_store.store import Store
from tests.kit.in_process import InProcess
from tests.kit.traced_export import traced_export
from training import fit
from training.data import DataOptions, load_dataset
from training.report.row_choice import prepare

C0S = (0.02, 0.1, 0.3)

# A peer that needs no environment of its own.
LINEAR_PEER = """
import sys, numpy, pandas
from sklearn.linear_model import LogisticRegression
train, validation, test = (pandas.read_parquet(f"{sys.argv[1]}/{s}.parquet") for s in ("train", "validation", "test"))
assert "label" not in test and not set(test.row) & {*train.row, *validation.row}
model = LogisticRegression().fit(train[["x", "y"]], train.label)
tuning, test = (model.predict_proba(each[["x", "y"]]) for each in (validation, test))
numpy.savez(f"{sys.argv[1]}/predictions", tuning_rows=validation.row, tuning=tuning, test=test, seconds=1, settings="")
"""


def team_table(path, rows=600, missing=0.0):
    """Saves rows on which `left` is right where x is negative and `right` where it is positive. Else they guess."""
    random = np.random.default_rng(0)
    x, y, noise = random.normal(size=(3, rows))
    truth, names = (y + noise > 0).astype(int), np.array(["low", "high"])
    left, right = (names[np.where(knows, truth, random.integers(2, size=rows))] for knows in (x < 0, x > 0))
    right = pa.array(right, mask=random.random(rows) < missing)
    parquet.write_table(
        pa.table({"x": x, "y": y, "label": names[truth], "expert:left": left, "expert:right": right}), path
    )
    return str(path)


def served_at_each_c0(folder, dataset, combine):
    """Returns each row's cost as the service itself states it, once it has the answer and the truth."""
    rows, costs = answered_test_rows(dataset), []
    inputs = [
        {"image": base64.b64encode(raw).decode()} if isinstance(raw, bytes) else {"features": raw}
        for raw in dataset.inputs.raw(rows)
    ]
    (folder / "experts.toml").write_text("".join(f'[{name}]\nkind = "queue"\n' for name in dataset.experts))
    with InProcess(folder, "--experts", folder / "experts.toml") as server:
        for c0 in C0S:
            server.set_policy(c0=c0, combine=combine)
            for row, body in zip(rows, inputs, strict=True):
                reply = server.predict(body)
                if reply["decision"] == "defer":
                    server.review(dataset.classes[dataset.answers[row, dataset.experts.index(reply["expert"]["name"])]])
                server.http.put(f"/decisions/{reply['id']}/truth", json={"label": dataset.classes[dataset.labels[row]]})
                costs.append(server.get(f"/decisions/{reply['id']}")["cost"]["realized"])
    return np.reshape(costs, (len(C0S), -1))


@pytest.mark.parametrize(("data", "combine"), [("digits", False), ("team", False), ("team", True)])
def test_serving_once_costs_each_row_as_serving_every_c0_does(tmp_path, data, combine):
    data = team_table(tmp_path / "team.parquet", 300) if data == "team" else data
    store = Store(tmp_path / "models")
    with traced_export():
        fit.main(["--data", data, "--arch", "linear", "--folds", "1", "--store", str(store.root)])
    dataset = prepare(store.open("default"), store, {}, None, "cpu").dataset
    dataset = dataset.without(dataset.rows("test")[80:], "rows would only slow the test")
    once = served(store, store.open("default"), dataset, C0S, combine=combine).costs
    assert once == pytest.approx(served_at_each_c0(tmp_path, dataset, combine))
    deferred = (once % 1 > 0).sum(axis=1)
    assert deferred[0] > deferred[-1]


def test_a_run_is_kept_and_its_peer_is_shown_as_not_run_until_it_is(tmp_path):
    team_table(tmp_path / "census.parquet")
    output, folder = tmp_path / "runs", tmp_path / "runs/census-3"
    flags = [tmp_path, "--sets", "census", "--seeds", "3", "--output", output, "--peers-python", tmp_path / "none"]
    flags += ["--time-limit", "0.001"]  # So the fit tries only the candidates that it must.

    def command():
        arguments = [sys.executable, "-m", "benchmarks.results", *flags]
        run = subprocess.run(arguments, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        return run

    first, fitted = command(), (folder / "fit.log").stat().st_mtime_ns
    assert "AutoGluon is not run" in first.stderr
    assert "simulated experts | AutoGluon |  | not run |" in first.stdout
    assert "Published default@1" in (folder / "fit.log").read_text()
    ours = Served.load(folder)
    assert ours.costs[0.05] < min(ours.threshold_costs[0.05], ours.error) / 2
    assert command().stdout == first.stdout
    assert (folder / "fit.log").stat().st_mtime_ns == fitted

    (script := tmp_path / "linear.py").write_text(LINEAR_PEER)
    run_peer(
        tmp_path, SETS["census"]._replace(peer=Peer("Linear", "scikit-learn", script)), 3, folder, sys.executable, 5
    )
    mine, theirs = (np.mean(list(each.costs.values())) for each in (ours, PeerRun.load(folder)))
    shown = re.search(r"\| ([\d.]+) \| ([\d.]+) \| (\+[\d.]+) \(", full_table(output)).groups()
    assert [*map(float, shown)] == pytest.approx([theirs, mine, theirs - mine], abs=0.0051)  # A half rounds either way.
    assert f"1 of the 5 sets that have a peer, is {1 - mine / theirs:+.0%}." in full_table(output)
    assert f"| {theirs:.2f} (AutoGluon) |" in short_table(output)


def test_a_threshold_asks_the_best_expert_and_the_next_where_that_one_did_not_answer(tmp_path):
    dataset = load_dataset(DataOptions(data=team_table(tmp_path / "team.parquet", missing=0.3)))

    def unsure_where_right_knows(rows):
        unsure = np.array([raw["x"] > 0 for raw in dataset.inputs.raw(rows)])
        return Predictions(rows, np.where(unsure, 1 - dataset.labels[rows], dataset.labels[rows]), 1 - 0.5 * unsure)

    tuning, test = map(unsure_where_right_knows, (dataset.rows("validation"), dataset.rows("test")))
    left, right = (dataset.answers[test.rows, dataset.experts.index(name)] for name in ("left", "right"))
    wrong = (right < 0) & (left != dataset.labels[test.rows])
    assert wrong.any()
    cheap, dear = threshold_costs(dataset, tuning, test, [0.1, 2])
    assert cheap == pytest.approx((test.confidence < 1) * (0.1 + wrong))
    assert dear == pytest.approx(1.0 * (test.confidence < 1))


def test_repeating_the_same_rows_does_not_shrink_the_standard_error():
    rows, random = np.arange(400), np.random.default_rng(0)
    ours, theirs = (RowCosts(rows, rows, random.random(400)) for _ in range(2))
    once = lead([(ours, theirs)])
    assert once.standard_error == pytest.approx(100 * (theirs.costs - ours.costs).std() / 20)
    assert lead([(ours, theirs)] * 3) == pytest.approx(once)
    with pytest.raises(ValueError, match="other rows"):
        lead([(ours, theirs._replace(rows=rows + 1))])


def test_only_the_marked_part_of_a_page_is_replaced():
    page = with_table("before\n<!-- t -->\nold\n<!-- /t -->\nafter\n", "t", r"| \1 |")
    assert page == "before\n<!-- t -->\n\n| \\1 |\n\n<!-- /t -->\nafter\n"
    with pytest.raises(ValueError, match="<!-- other -->"):
        with_table(page, "other", "")


def test_peak_memory_is_the_commands_own_and_a_failure_shows_its_output(tmp_path):
    small, large = (metered([sys.executable, "-c", f"b'x' * {size}"], tmp_path / "log") for size in (1, 300 << 20))
    assert small.megabytes < 150 < 300 <= large.megabytes
    with pytest.raises(RunError, match="ZeroDivisionError"):
        metered([sys.executable, "-c", "1 / 0"], tmp_path / "log")
