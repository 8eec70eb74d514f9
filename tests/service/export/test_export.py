import csv
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_store.inputs import KINDS, Feature, Input, RowSpec
from model_store.spelling import fold
from model_store.table_format import RESERVED, from_cell, from_column, to_cell, to_column
from service.export.__main__ import main
from service.ledger import decisions, inputs, retention, totals
from service.scheduling.clock import DAY, from_datetime
from tests.kit.bundles import EASY, HARD, picture
from tests.kit.decisions import answered_by_model, asking, pending
from training.data import DataOptions, load_dataset

pytestmark = pytest.mark.databases("sqlite")

THEN = from_datetime(datetime(2020, 3, 1, tzinfo=UTC))


@pytest.fixture
def export(database, tmp_path, capsys):
    """Gives the file's rows, and what the command said."""

    def run(what, *flags, name="out.csv"):
        main([what, str(tmp_path / name), "--database", database, *flags])
        with (tmp_path / name).open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file)), capsys.readouterr().out

    return run


@pytest.fixture
def record(ledger):
    """Takes pairs of a decision and its stored input, or None."""

    def run(*pairs):
        with ledger.write() as transaction:
            decisions.insert(transaction, [decision for decision, _ in pairs])
            inputs.insert(
                transaction,
                {
                    decision.id: Input(KINDS["image" if isinstance(raw, bytes) else "row"], raw)
                    for decision, raw in pairs
                    if raw is not None
                },
            )

    return run


def reviewed(label="dog", at=THEN, **fields):
    return pending(at, **fields).answered(label, at)


@pytest.mark.databases("sqlite", "postgresql")
def test_the_money_column_sums_to_what_a_running_service_has_spent(serve, export):
    server = serve()
    server.set_policy(price=0.25, audit_rate=1)
    for image in (HARD, EASY):
        server.predict(image)
        server.review("dog")
    server.set_policy(price=2, audit_rate=0)
    for image in (HARD, HARD, HARD, EASY):
        server.predict(image)
    server.review("dog")
    claim = server.post("/reviews/claim", reviewer="a")
    server.post(f"/reviews/{claim['id']}/unanswerable", lease=claim["lease"])
    rows, said = export("ledger")
    assert [row["charged"] for row in rows] == ["True"] * 3 + ["False"] * 3
    assert sum(float(row["spent"]) for row in rows) == server.get("/stats")["money"]["spent"] == 2.5
    assert "once answered: 1." in said
    assert "Deleted" not in said


@pytest.mark.databases("sqlite", "postgresql")
def test_a_window_has_its_start_and_not_its_end(record, export):
    record(*((reviewed(at=THEN + offset, price=price), None) for price, offset in enumerate([-1, 0, DAY - 1, DAY])))
    rows, said = export("ledger", "--since", "2020-03-01", "--until", "2020-03-02T01:00+01:00")
    assert [row["spent"] for row in rows] == ["1.0", "2.0"]
    assert "Deleted" not in said


@pytest.mark.databases("sqlite", "postgresql")
def test_it_says_what_pruning_took_from_the_bill(ledger, record, export):
    record((reviewed(price=3), None), (answered_by_model(THEN), None))
    with ledger.write() as transaction:
        retention.prune(transaction, "decisions", DAY)
    record((reviewed(price=4), HARD))
    assert "/stats: 2, of which 1 were charged. With them, 7 was spent." in export("ledger")[1]
    assert "among the 2 decisions" in export("cases", name="cases.csv")[1]


def test_text_is_no_formula_and_a_negative_number_stays_one(record, export):
    texts = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t1", "\r1", " =1", "＝1"]
    for at, text in enumerate(texts, THEN):
        record((pending(at, confidence=1, expert_accuracy=0.5, client=text).answered("-1", at, reviewer=text), None))
    cells = [(row["client"], row["reviewer"], row["gain"], row["label"]) for row in export("ledger")[0]]
    assert cells == [(f"'{text}", f"'{text}", "-0.5", "-1") for text in texts]


@given(st.text("'=-+@ \t1.a") | st.sampled_from([*sorted(RESERVED), "Label ", "feature:label"]))
def test_a_cell_and_a_column_name_come_back_as_they_were(text):
    assert from_cell(to_cell(text)) == text
    assert from_column(to_column(text)) == text
    assert fold(to_column(text)) not in RESERVED


@pytest.mark.databases("sqlite", "postgresql")
def test_a_decision_made_during_the_export_is_in_neither_the_rows_nor_the_totals(record, export, monkeypatch):
    record((reviewed(), None))
    overall = totals.overall

    def after_another(*arguments):
        record((reviewed(), None))
        return overall(*arguments)

    monkeypatch.setattr(totals, "overall", after_another)
    rows, said = export("ledger")
    assert len(rows) == 1
    assert "Deleted" not in said


@pytest.mark.slow
@pytest.mark.databases("sqlite", "postgresql")
def test_memory_does_not_grow_with_the_ledger(record, database, tmp_path, monkeypatch):
    monkeypatch.setattr(decisions, "_ROWS_AT_A_TIME", 400)
    peaks = []
    for more in (1000, 3000):
        record(*((answered_by_model(THEN + index), None) for index in range(more)))
        tracemalloc.start()
        main(["ledger", str(tmp_path / "out.csv"), "--database", database])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_an_export_that_fails_leaves_the_last_one_whole(record, export, tmp_path, monkeypatch):
    record((reviewed(), None))
    export("ledger")
    before = (tmp_path / "out.csv").read_bytes()

    def full_disk(*_):
        yield reviewed()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(decisions, "every", full_disk)
    with pytest.raises(SystemExit, match="No space left"):
        export("ledger")
    assert (tmp_path / "out.csv").read_bytes() == before
    assert not list(tmp_path.glob(".draft*"))


@pytest.mark.databases("sqlite", "postgresql")
def test_cases_say_where_each_label_came_from_and_what_was_left_out(record, export, tmp_path):
    audit = asking(answered_by_model(THEN + 2, audit_probability=0.05), "audit").answered("fox", THEN)
    fallback, photo = pending(THEN + 3).given_up("expired", THEN), picture(kind="jpeg")
    record(
        (reviewed(), HARD),
        (reviewed(at=THEN + 1, truth="fox"), photo),
        (audit, EASY),
        (replace(fallback, truth="dog"), HARD),
        (pending(THEN).given_up("expired", THEN), HARD),
        (pending(THEN), HARD),
        (reviewed(), None),
        (reviewed(expert_kind="model"), None),
        (reviewed(expert_kind="http"), None),
        (answered_by_model(THEN, truth="cat"), None),
    )
    rows, said = export("cases")
    assert [(row["label"], row["expert"], row["label_source"], row["sampling_probability"]) for row in rows] == [
        ("dog", "dog", "expert", "1.0"),
        ("fox", "dog", "truth", "1.0"),
        ("fox", "fox", "expert", "0.05"),
        ("dog", "", "truth", "1.0"),
    ]
    assert list(load_dataset(DataOptions(data=str(tmp_path / "out.csv"))).inputs.raw(range(3))) == [HARD, photo, EASY]
    reasons = ["1 that ended with no answer", "1 still waiting", "1 whose input --keep-inputs-days", "with no audit"]
    for reason in [*reasons, "2 whose input was never stored, since the expert was a model"]:
        assert reason in said


def test_training_reads_awkward_classes_and_features_as_the_service_did(record, export, tmp_path):
    classes = ("=cat", "-1", "NA", "'=cat", 'a,"b"\nc', "żółw")
    words = ("=x", "007", "None", "a;b\r\nc", "True", "1e+20")
    names = ["label", "Expert", "image", "split", "label_source", "sampling_probability", "feature:x", "=y", "plain"]
    spec = RowSpec(
        features=tuple(Feature(name=name, categories=words if n % 2 else None) for n, name in enumerate(names))
    )
    numbers, categories = [1.234, -1e-7, None, True, "1_000", 2**60], [*words[:4], True, 1e20]
    sent = [
        {name.upper() if row == 1 else name: (categories if n % 2 else numbers)[row] for n, name in enumerate(names)}
        for row in range(6)
    ]
    record(*((reviewed(classes[row], THEN + row), raw) for row, raw in enumerate(sent)))
    record((reviewed(at=THEN - 1), {"old": 1}), (reviewed(at=THEN - 1), sent[0] | {"Expert": "x" * 200_000}))
    rows, said = export("cases")
    assert "1 from a version that took other inputs" in said
    assert "1 with a value too long" in said
    assert not any(cell.startswith("=") for row in rows for cell in [*row, *row.values()])
    # The flags of the original table, whose label had to have another name.
    options = DataOptions(data=str(tmp_path / "out.csv"), label_column="outcome", decimal="comma", ignore=("id",))
    dataset = load_dataset(options, classes=classes, features=spec.features)
    assert dataset.labels.tolist() == list(range(6))
    np.testing.assert_array_equal([*map(spec.encode, dataset.inputs.raw(range(6)))], [*map(spec.encode, sent)])


def test_values_sent_as_the_training_table_spelt_them_are_read_back_as_the_service_did(record, export, tmp_path):
    rows = [f"{n},5;{n} kg;{('02116', '10001')[n % 2]};{('NA', 'full')[n % 2]};{n % 2}" for n in range(12)]
    (tmp_path / "first.csv").write_text("\n".join(["x;weight;zip;cover;label", *rows]))
    options = DataOptions(data=str(tmp_path / "first.csv"), categorical=("zip",))
    spec = load_dataset(options).inputs.default_spec()
    amounts = [2.125, "2.125", " -2.125", -2.125, "3,5", "NA"]
    sent = [{"x": x, "weight": ("60 kg", 61)[n % 2], "zip": 2116, "cover": None} for n, x in enumerate(amounts)]
    record(*((reviewed(str(n % 2), THEN + n), raw) for n, raw in enumerate(sent)))
    export("cases")
    inputs = load_dataset(options.model_copy(update={"more_data": (str(tmp_path / "out.csv"),)})).inputs
    assert inputs.default_spec() == spec
    meant = [[x, 60 + n % 2, 0, 0] for n, x in enumerate([2.125, 2125, -2125, -2.125, 3.5, np.nan])]
    np.testing.assert_array_equal([*map(spec.encode, sent)], meant)
    np.testing.assert_array_equal([*map(spec.encode, inputs.raw(range(12, 18)))], meant)
    alone = load_dataset(DataOptions(data=str(tmp_path / "out.csv"), ignore=("weight",))).inputs
    assert [row["x"] for row in alone.raw(range(6))] == [2.125, 2125, -2125, -2.125, 3.5, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ledger", "ledger.db"], "ends in .csv"),
        (["ledger", "missing/out.csv"], "can't write"),
        (["ledger", "out.csv", "--since", "2020-02-01", "--until", "2020-01-01"], "before --until"),
        (["cases", "out.csv"], "no reviewed case .* 1 still waiting"),
        (["cases", "earlier.csv"], "exists"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(record, database, tmp_path, monkeypatch, arguments, message):
    record((pending(THEN), HARD))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "earlier.csv").write_text("kept")
    before = set(tmp_path.iterdir())
    with pytest.raises(SystemExit, match=message):
        main([*arguments, "--database", database])
    assert set(tmp_path.iterdir()) == before


def test_only_its_owner_can_read_an_export(record, export, tmp_path):
    record((reviewed(), HARD))
    for what in ("ledger", "consultations", "cases"):
        export(what, name=f"out-{what}.csv")
    written = [*tmp_path.glob("out-*"), *tmp_path.glob("out-*/*")]
    assert sorted(each.stat().st_mode & 0o777 for each in written) == [0o600] * 4 + [0o700]


def test_a_formula_after_a_separator_is_marked_and_a_fit_reads_it_as_it_was_sent(record, export, tmp_path):
    name, texts = "a;=b", ["x;=1+1", "x;'=1+1", "list:\n- one", "a|@b"]
    record(*((reviewed("cat;-1" if n % 2 else "dog", THEN + n), {name: texts[n % 4], "n": n}) for n in range(40)))
    rows, _ = export("cases")
    assert rows[0]["feature:a;'=b"] == "x;'=1+1"
    dataset = load_dataset(DataOptions(data=str(tmp_path / "out.csv")))
    assert ([each[name] for each in dataset.inputs.raw(range(4))], dataset.classes) == (texts, ("cat;-1", "dog"))
