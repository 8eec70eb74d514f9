"""`deferral score`."""

import csv
import json
from datetime import date

import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from deferral.score import main
from model_store.inputs import Feature, RowSpec
from tests.kit.bundles import EASY, HARD, ROW, picture, publish, publish_team, publish_text, team_row
from tests.kit.in_process import InProcess

HEADER = "confidence,expert_accuracy,class"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DEFERRAL_STORE", raising=False)


def read(path="out.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def score(tmp_path, text, *flags):
    (tmp_path / "in.csv").write_text(text)
    main(["in.csv", *(() if "-o" in flags else ("-o", "out.csv")), *flags])
    return read()


def assert_same(row, reply):
    assert (row["decision"], row["label"] or None, row["reason"], row["model_label"]) == (
        reply["decision"],
        reply["label"],
        reply["reason"],
        reply["model"]["label"],
    )
    numbers = {name: reply[name] for name in ("gain", "c0", "expert_accuracy")}
    numbers |= {"confidence": reply["model"]["confidence"], "expected_cost": reply["cost"]["expected"]}
    assert {name: float(row[name]) for name in numbers} == pytest.approx(numbers, abs=1e-6)


POLICIES = [
    {},
    {"c0": 0.3, "experts": {"junior": {"c0": 0.12}}},
    {"costs": {"fox": {"cat": 8}}, "combine": True, "experts": {"senior": {"c0": 0.2}}},
    {"experts": {"senior": {"paused": True}}},
    {"max_deferral_rate": 0.2},
]


@pytest.mark.parametrize("policy", POLICIES, ids=str)
def test_it_gives_a_services_decisions_under_its_policy(policy, tmp_path):
    publish_team(tmp_path / "models")
    random = np.random.default_rng(0)
    rows = [
        team_row(*random.dirichlet([0.4] * 3).tolist(), junior=random.uniform(0.5, 0.99), senior=random.uniform(0.7, 1))
        for _ in range(700)  # More than a batch.
    ]
    with InProcess(tmp_path, "--expert", "none") as server:
        if policy:
            server.set_policy(**policy)
        (tmp_path / "policy.json").write_text(json.dumps(server.get("/policy")))
        batches = (rows[start : start + 100] for start in range(0, len(rows), 100))
        replies = [each for batch in batches for each in server.post("/predict/batch", inputs=batch)["results"]]
    lines = [",".join(rows[0]["features"]), *(",".join(map(repr, each["features"].values())) for each in rows)]
    found = score(tmp_path, "\n".join(lines), "--policy", "policy.json")
    assert {row["decision"] for row in found} == {"predict", "defer"}
    for row, reply in zip(found, replies, strict=True):
        assert_same(row, reply)
        assert row["expert_name"] == reply["expert"]["name"]
        assert {name: float(row[f"gain:{name}"]) for name in reply["gains"]} == pytest.approx(reply["gains"], abs=1e-6)


def test_a_folder_of_images_gets_a_services_decisions_and_a_bad_file_fails_alone(tmp_path, capsys):
    publish(tmp_path / "models")
    files = {"a.png": EASY, "broken.jpg": b"not an image", "deep/b.JPG": picture(0.4, label=2, kind="jpeg")}
    (tmp_path / "photos/deep").mkdir(parents=True)
    for name, content in (files | {"notes.md": b"", ".DS_Store": b""}).items():
        (tmp_path / "photos" / name).write_bytes(content)
    with pytest.raises(SystemExit, match=r"(?s)1 of 3 inputs couldn't be scored.*photos/broken.jpg: "):
        main(["photos", "-o", "out.csv"])
    assert "as no images: 'notes.md'" in capsys.readouterr().out
    first, broken, last = read()
    assert ([first["file"], broken["file"], last["file"]], broken["decision"]) == (list(files), "")
    assert (bool(broken["error"]), last["error"]) == (True, "")
    with InProcess(tmp_path, "--expert", "none") as server:
        for row in (first, last):
            assert_same(row, server.predict(files[row["file"]]))


def test_texts_come_from_a_column_or_from_files(tmp_path):
    publish_text(tmp_path / "models")
    found = score(tmp_path, f"id,body\n1,cat\n2,{'cat ' * 20}\n", "--column", "Body")
    assert [(row["decision"], row["truncated"]) for row in found] == [("predict", "False"), ("defer", "True")]
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/one.txt").write_text("cat", encoding="utf-8-sig")
    main(["texts", "-o", "out.csv"])
    assert read()[0]["gain"] == found[0]["gain"]


def test_the_callers_columns_keep_their_names_order_and_spelling(tmp_path, capsys):
    publish(tmp_path / "models", spec=ROW)
    score(tmp_path, f'id,note,Label,note,{HEADER}\n007,"a,\nb",dog,second,0.50,0.90,2\n')
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, row = csv.reader(file)
    assert header[:9] == ["id", "note", "Label", "note", *HEADER.split(","), "decision", "deferral_label"]
    assert row[:9] == ["007", "a,\nb", "dog", "second", "0.50", "0.90", "2", "defer", ""]
    assert "label is in 'deferral_label'" in capsys.readouterr().out


def test_text_stays_text_and_numbers_stay_numbers_in_a_spreadsheet(tmp_path):
    publish(tmp_path / "models", spec=ROW, classes=("=cat()", "dog", "fox"))
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+1", "-1.5", '"-1,5"']
    found = score(tmp_path, f"=note,{HEADER}\n" + "".join(f"{note},1,0.9,0\n" for note in notes))
    assert [row["'=note"] for row in found] == ["'=1+1", "'@SUM(A1)", "'-2+3", "'+1", "-1.5", "-1,5"]
    assert (found[0]["label"], float(found[0]["gain"])) == ("'=cat()", pytest.approx(-0.1))


def test_a_table_may_write_its_numbers_in_another_way_than_the_fits_did(tmp_path):
    spec = RowSpec(features=tuple(Feature(name=each.name, decimal="point") for each in ROW.features))
    publish(tmp_path / "models", spec=spec)
    text = "Scores, by day, week, month, year\nconfidence;expert_accuracy;class\n0,25;0,75;1,0\n0,5;1,000;2,0\n"
    assert [float(row["gain"]) for row in score(tmp_path, text)] == [0.5, 0.5]
    doubtful = "confidence;expert_accuracy;class\n0;1,000;0\n"
    assert score(tmp_path, doubtful, "--decimal", "comma")[0]["gain"] == "1"


def test_a_column_that_the_model_cant_use_is_pointed_out(tmp_path, capsys):
    spare = [Feature(name="town", categories=("Porto",)), Feature(name="age"), Feature(name="debt")]
    publish(tmp_path / "models", spec=RowSpec(features=(*ROW.features, *spare)))
    score(tmp_path, f"{HEADER},town,age,debt\n" + "1,1,0,porto,,-1\n1,1,0,OPO,,\n" * 5)
    assert [line for line in capsys.readouterr().out.splitlines() if "Warning" in line] == [
        "Warning: no row has a value for 'age'.",
        "Warning: on 50% of the rows, 'town' holds none of the model's categories, 'Porto'.",
    ]


def test_a_bad_cell_or_a_nan_score_fails_only_its_row(tmp_path):
    publish(tmp_path / "models", spec=ROW)
    with pytest.raises(SystemExit, match=r"(?s)3 of 4 inputs.*line 2 of in.csv: feature 'confidence' must be a number"):
        score(tmp_path, f"{HEADER}\nhigh,0.9,0\n0.5,1e99,0\n,0.9,0\n0.5,0.9,1\n")
    found = read()
    assert [row["model_label"] for row in found] == ["", "", "", "dog"]
    assert ("finite in float32" in found[1]["error"], "NaN" in found[2]["error"]) == (True, True)


def test_a_row_of_totals_or_with_no_feature_is_an_error_and_a_bad_cell_is_quoted(tmp_path):
    town = Feature(name="town", categories=("NA", "Porto"), aliases=(("", "NA"),))
    publish(tmp_path / "models", spec=RowSpec(features=(*ROW.features, town)))
    rows = "Ann,0.5,0.9,1,\n" * 600 + "Bob,,n/a,,\nCy,(0.5),0.9,1,Porto\nTotal,300,540.9,601,\n"
    with pytest.raises(SystemExit, match="3 of 603 inputs"):
        score(tmp_path, f"name,{HEADER},town\n{rows}")
    *_, good, empty, bracketed, total = read()
    assert (good["decision"], empty["decision"], total["decision"]) == ("defer", "", "")
    assert ("no value for any" in empty["error"], "sums up" in total["error"]) == (True, True)
    assert "'(0.5)'" in bracketed["error"]


def test_parquet_keeps_its_types_and_only_parquet_holds_bytes(tmp_path, capsys):
    publish(tmp_path / "models")
    images = [{"bytes": EASY, "path": None}, {"bytes": None, "path": "hard.png"}]
    table = pyarrow.table({"image": images, "day": [date(2024, 1, 2), None], "tags": [["a"], []]})
    (tmp_path / "hard.png").write_bytes(HARD)
    parquet.write_table(table, "in.parquet", row_group_size=1)
    for out in ("out.parquet", "out.jsonl", "out.csv"):
        main(["in.parquet", "-o", out])
    written = parquet.read_table("out.parquet")
    assert written.select(table.column_names).to_pylist() == table.to_pylist()
    assert (written["label"].to_pylist(), written["gain"].type) == (["cat", None], pyarrow.float64())
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert list(first.items())[:3] == [("day", "2024-01-02"), ("tags", ["a"]), ("decision", "predict")]
    assert read()[0]["tags"] == '["a"]'
    assert capsys.readouterr().out.count("the bytes in 'image'") == 2


def test_the_parts_of_a_table_are_one_table(tmp_path):
    publish(tmp_path / "models", spec=ROW)
    for day, note in [("1", None), ("2", "late")]:
        (tmp_path / f"parts/day={day}").mkdir(parents=True)
        part = {"confidence": [0.5], "expert_accuracy": [0.75], "class": [1], "note": [note]}
        parquet.write_table(pyarrow.table(part), f"parts/day={day}/0.parquet")
    main(["parts", "-o", "out.parquet"])
    found = parquet.read_table("out.parquet", columns=["day", "note", "gain"]).to_pydict()
    assert found == {"day": ["1", "2"], "note": [None, "late"], "gain": [0.25, 0.25]}
    with pytest.raises(SystemExit, match="would become a part"):
        main(["parts", "-o", "parts/out.parquet"])


@pytest.mark.parametrize("out", ["out.parquet", "out.csv"])
def test_json_lines_may_hold_any_value(out, tmp_path):
    publish(tmp_path / "models", spec=ROW)
    rows = [{"confidence": 1, "expert_accuracy": 0.5, "class": 0, "id": each} for each in (2**70, "\ud800", {"a": 1})]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    main(["in.jsonl", "-o", out])
    found = read() if out == "out.csv" else parquet.read_table(out).to_pylist()
    assert [row["id"] for row in found] == [str(2**70), "\\ud800", '{"a": 1}']


def test_c0_holds_for_every_expert_and_caps_are_said_not_to(tmp_path, capsys):
    publish_team(tmp_path / "models")
    policy = {"experts": {"Senior": {"c0": 0}}, "max_consultations": {"count": 0, "per": "day"}}
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    table = "cat,dog,fox,junior,senior\n0.6,0.3,0.1,0.85,0.99\n"
    assert score(tmp_path, table, "--policy", "policy.json")[0]["decision"] == "defer"
    assert "aren't applied" in capsys.readouterr().err
    assert score(tmp_path, table, "--policy", "policy.json", "--c0", "0.5")[0]["decision"] == "predict"


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("confidence,class\n1,0\n", [], "lacks 'expert_accuracy'"),
        (f"{HEADER}\n1,1,0\n1,1,0,9\n", [], "line 3 of in.csv has 4 cells"),
        (f"{HEADER}\n1,1.500,0\n", [], "line 2 of in.csv has '1.500'.*pass --decimal"),
        (HEADER, ["--c0", "-1"], "the policy's c0: input should be greater"),
        (HEADER, ["--costs", '{"cow": {"cat": 2}}'], "'cow' is not one of the model's classes"),
        (HEADER, ["--costs", "distance"], "need channels"),
        (HEADER, ["--policy", "in.csv"], "not valid JSON"),
        (HEADER, ["--column", "class"], "takes its features by their names"),
        (HEADER, ["-o", "in.csv"], "would replace in.csv"),
        (HEADER, ["-o", "out.xls"], "must end in .csv"),
        (HEADER, ["-o", "in.csv/out.csv"], "can't write"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_the_files_alone(table, flags, message, tmp_path):
    publish(tmp_path / "models", spec=ROW)
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        score(tmp_path, table, *flags)
    assert [(tmp_path / name).read_text() for name in ("in.csv", "out.csv")] == [table, "earlier"]
    assert not list(tmp_path.glob(".draft*"))


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_the_output_is_private_and_its_marks_come_off_when_it_is_read_again(tmp_path, suffix):
    publish_text("models")
    texts = ["x;=1+1", "x,=1+1", "=1", "'=1", "list:\n- one"]
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"text": each}) for each in texts))
    main(["in.jsonl", "-o", f"out.{suffix}"])
    main([f"out.{suffix}", "-o", "again.jsonl"])
    out = tmp_path / f"out.{suffix}"
    assert ("x;'=1+1" in out.read_text(), "x,'=1+1" in out.read_text()) == (True, suffix == "tsv")
    assert [json.loads(line)["text"] for line in (tmp_path / "again.jsonl").read_text().splitlines()] == texts
    assert out.stat().st_mode & 0o777 == 0o600


def test_an_export_is_scored_as_its_inputs_were_sent(tmp_path):
    publish_text("models")
    assert score(tmp_path, "label,label_source,text\ncat,truth,x;'=1\n")[0]["text"] == "x;'=1"
