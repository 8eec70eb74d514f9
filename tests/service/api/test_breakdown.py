import numpy as np
import pytest
from scipy.stats import binomtest

from service.accounting.breakdown import Labels, Sample, breakdown
from service.ledger import decisions, search
from service.scheduling import clock
from service.scheduling.clock import DAY, HOUR, to_text
from tests.kit.bundles import EASY, HARD
from tests.kit.decisions import answered_by_model, pending


def counts(found):
    return found and (round(found["value"] * found["rows"]), found["rows"])


def record(ledger, made):
    with ledger.write() as transaction:
        decisions.insert(transaction, made)


def test_classes_confusions_and_reviewers_are_counted_against_the_truth_and_the_expert(serve, ledger):
    server, now = serve(), clock.now()
    empty = server.get("/stats/breakdown")
    assert (empty["accuracy"]["rows"], empty["agreement"]["unseen_classes"], empty["reviewers"]) == (0, 3, [])
    record(
        ledger,
        [
            *(answered_by_model(now, truth=truth) for truth in ("cat", "CAT", "dog", None)),
            pending(now, truth="dog").answered("dog", now, "ann"),
            pending(now, truth="dog").answered("fox", now, "ann"),
            pending(now, truth="fox").answered("cat", now, "bob").corrected(0, "Fox", now),
            pending(now).answered("cat", now, "cy"),
            pending(now, truth="dog"),
            answered_by_model(now - 2 * DAY, truth="fox"),
        ],
    )
    found = server.get("/stats/breakdown", last=3600)
    accuracy, agreement = found["accuracy"], found["agreement"]
    assert (accuracy["rows"], accuracy["requests"], accuracy["cut_at"]) == (7, 9, None)
    assert [(e["label"], counts(e["model"]), counts(e["final"]), e["taken_for"]) for e in accuracy["classes"]] == [
        ("dog", (0, 4), (1, 3), "cat"),
        ("fox", (0, 1), (1, 1), "cat"),
        ("cat", (2, 2), (2, 2), None),
    ]
    confusions = [(e["label"], e["model_label"], e["count"], e["uncaught"]) for e in accuracy["confusions"]]
    assert confusions == [("dog", "cat", 4, 2), ("fox", "cat", 1, 0)]
    assert {e["label"]: counts(e["model"]) for e in agreement["classes"]} == {
        "fox": (0, 2),
        "dog": (0, 1),
        "cat": (1, 1),
    }
    assert {
        e["name"]: [counts(e[k]) for k in ("accuracy", "model_accuracy", "agreement")] for e in found["reviewers"]
    } == {
        "ann": [(1, 2), (0, 2), (0, 2)],
        "bob": [(1, 1), (0, 1), (0, 1)],
        "cy": [None, None, (1, 1)],
    }
    assert server.get("/stats/breakdown")["accuracy"]["rows"] == 8
    assert server.get("/stats/breakdown", until=to_text(now - DAY))["accuracy"]["rows"] == 1


def test_only_the_latest_rows_are_read_and_the_reply_says_from_when(serve, ledger, monkeypatch):
    monkeypatch.setattr(search, "ROWS_SAMPLED", 3)
    server, now = serve(), clock.now()
    times = [now - hours * HOUR for hours in range(5)]
    record(ledger, [pending(then, truth="dog").answered("dog", then, "ann") for then in times])
    found = server.get("/stats/breakdown")
    for part in (found["accuracy"], found["agreement"]):
        assert (part["rows"], part["requests"], part["cut_at"]) == (3, 3, to_text(times[2]))


@pytest.mark.databases("sqlite")
def test_the_final_label_of_a_deferral_left_to_the_caller_is_the_one_it_reported(serve):
    server = serve("--expert", "none")
    for content, body in [(HARD, {"final_label": "dog"}), (HARD, {}), (EASY, {})]:
        path = f"/decisions/{server.predict(content)['id']}/truth"
        server.http.put(path, json={"label": "dog", **body}).raise_for_status()
    (dog,) = server.get("/stats/breakdown")["accuracy"]["classes"]
    assert (counts(dog["model"]), counts(dog["final"])) == ((0, 3), (1, 2))


def test_a_thousand_classes_match_a_confusion_matrix_and_a_lopsided_sample_is_flagged():
    random, names = np.random.default_rng(0), [f"c{n}" for n in range(1000)]
    truth = random.integers(990, size=8000)
    model = np.where(random.random(8000) < 0.7, truth, (truth + random.integers(1, 3, 8000)) % 1000)
    matrix = np.zeros((1000, 1000), int)
    np.add.at(matrix, (truth, model), 1)
    labels = [Labels(names[t], names[m], None, n % 5 == 0) for n, (t, m) in enumerate(zip(truth, model, strict=True))]
    found = breakdown(Sample(labels, [], 50_000, 10_000, None), Sample(labels, [], 50_000, 2_000, None), names)
    assert (found.accuracy.uneven, found.agreement.uneven) == (False, True)
    assert found.accuracy.unseen_classes == (matrix.sum(1) == 0).sum()
    for each in found.accuracy.classes[::40]:
        at = names.index(each.label)
        interval = binomtest(matrix[at, at], matrix[at].sum()).proportion_ci(method="wilson")
        assert (each.model.low, each.model.high) == pytest.approx(interval, abs=1e-6)
    np.fill_diagonal(matrix, 0)
    assert [each.count for each in found.accuracy.confusions] == sorted(matrix.ravel(), reverse=True)[:20]
