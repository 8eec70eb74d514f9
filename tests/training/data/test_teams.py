import csv
import random

import numpy as np
import pytest

from model_store.inputs import Feature
from training.data import NOT_ASKED, OUTSIDE, DataError, DataOptions, load_dataset
from training.data.answers import MOST_EXPERTS

NO = NOT_ASKED


@pytest.fixture
def table(tmp_path):
    def write(header, rows, name="t.csv"):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([header.split(","), *rows])
        return str(tmp_path / name)

    return write


def load(data, *more, features=None, **options):
    return load_dataset(DataOptions(data=data, more_data=more, **options), features=features)


def feature_names(dataset):
    return [each.name for each in dataset.inputs.default_spec().features]


WIDE = [[1, "a", "", "a", "b", ""], [2, "b", "", "", "what", ""], [3, "b", "", "", "", ""]]
HEADER = "x,label,expert,expert:Ann,EXPERT: bo,expert:idle"


def test_each_column_with_answers_is_an_expert_and_none_is_a_feature(table):
    dataset = load(table(HEADER, WIDE))
    assert (dataset.experts, feature_names(dataset)) == (("Ann", "bo"), ["x"])
    assert dataset.answers.tolist() == [[0, 1], [NO, OUTSIDE], [NO, NO]]
    np.testing.assert_array_equal(dataset.expert_right, [0.5, 0, np.nan])
    assert any("'bo'" in notice and "'what'" in notice for notice in dataset.notices)


def test_an_expert_can_be_left_out_or_picked(table):
    assert load(table(HEADER, WIDE), ignore=("expert:ann",)).experts == ("bo",)
    picked = load(table(HEADER, WIDE), expert_column="expert:Ann")
    assert (picked.experts, picked.answers.tolist(), feature_names(picked)) == (("default",), [[0], [NO], [NO]], ["x"])


def test_a_models_feature_may_not_be_named_like_an_experts_column(table):
    data = table("expert:years,label,expert", [[1, "a", "a"], [2, "b", "a"]])
    with pytest.raises(DataError, match=r"takes the feature 'expert:years', but .* rename it"):
        load(data, features=[Feature(name="expert:years")])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("expert:,expert:b", "1 to 200 printable"),
        (f"expert:{'n' * 201},expert:b", "1 to 200 printable"),
        ("expert:a\tb,expert:b", "1 to 200 printable"),
        ("expert:Bo,expert: bo", "two columns of answers by the expert 'bo'"),
        ("expert,expert:Default", "two columns"),
        ("expert:b,expert:b", "2 columns called"),
    ],
)
def test_a_bad_name_is_refused(table, columns, cause):
    with pytest.raises(DataError, match=cause):
        load(table(f"x,label,{columns}", [[1, "a", "a", "a"], [2, "b", "b", "a"]]))


@pytest.mark.parametrize("seed", range(3))
def test_the_long_form_in_any_order_gives_the_wide_forms_answers(table, seed):
    draw, names = random.Random(seed), ("ann", "bo", "cy")
    wide = [[x, draw.choice("ab"), *(draw.choice(["a", "b", ""]) for _ in names)] for x in range(40)]
    long = [[*row[:2], answer, name] for row in wide for name, answer in zip(names, row[2:], strict=True)]
    long = [row for row in long if row[2]] + [[*row[:2], "", ""] for row in wide if not any(row[2:])]
    long[0][3] = f" {long[0][3].upper()}"
    draw.shuffle(long)

    def content(dataset):
        xs = [row["x"] for row in dataset.inputs.raw(range(len(dataset.labels)))]
        return dataset.experts, sorted(zip(xs, dataset.labels.tolist(), dataset.answers.tolist(), strict=True))

    merged = load(table("x,label,expert,who", long, "long.csv"), expert_name_column="Who")
    assert content(merged) == content(load(table("x,label,expert:ann,expert:bo,expert:cy", wide)))
    assert feature_names(merged) == ["x"]


def test_merging_loses_no_answer_and_keeps_groups_and_labels_apart(table):
    rows = [
        [1, "a", "a", "ann", "p"],
        [1, "a", "b", "bo", "p"],
        [1, "a", "b", "ann", "p"],
        [1, "a", "a", "bo", "q"],
        [1, "b", "b", "bo", "q"],
        [2, "b", "b", "", "r"],
    ]
    dataset = load(table("x,label,expert,who,case", rows), expert_name_column="who", group_column="case")
    assert dataset.experts == ("ann", "bo", "default")
    assert dataset.answers.tolist() == [[0, 1, NO], [1, NO, NO], [NO, 0, NO], [NO, 1, NO], [NO, NO, 1]]
    assert "line 7" in dataset.inputs.describe(4)
    assert any("1 answers name no expert" in notice for notice in dataset.notices)


def test_the_long_form_needs_its_columns_and_a_team_has_a_limit(table):
    data = table("x,label,expert,who", [[x, "ab"[x % 2], "a", f"r{x}"] for x in range(MOST_EXPERTS + 1)])
    assert load(data, ignore=("who",)).experts == ("default",)
    with pytest.raises(DataError, match=f"501 experts, and the most is {MOST_EXPERTS}"):
        load(data, expert_name_column="who")
    with pytest.raises(DataError, match=r"no column 'whom' \(--expert-name-column\)"):
        load(data, expert_name_column="whom")


def test_sources_and_exports_join_by_name(table):
    rows = [["d1", "a", "", "truth", "b", "a", 7], ["d2", "b", "", "expert", "", "b", 8]]
    export = table("decision_id,label,expert,label_source,expert:cy,expert:BO,x", rows, "export.csv")
    dataset = load(table(HEADER, WIDE), export)
    assert dataset.experts == ("Ann", "bo", "cy")
    assert dataset.answers[3:].tolist() == [[NO, 0, 1], [NO, 1, NO]]
    assert feature_names(load(export)) == ["x"]


def test_an_export_may_call_the_only_expert_by_another_name(table):
    export = table("label,expert,label_source,x", [["a", "b", "truth", 7]], "export.csv")
    dataset = load(table("x,label,expert:ann", [[1, "a", "a"], [2, "b", "b"]]), export)
    assert (dataset.experts, dataset.answers.tolist()) == (("ann",), [[0], [1], [1]])


@pytest.mark.parametrize(("scores", "cases"), [([0.4, 0.6] * 60, 120), (np.repeat(np.linspace(0, 1, 40), 3), 40)])
def test_a_log_merges_answers_only_where_its_scores_tell_cases_apart(tmp_path, scores, cases):
    rows = [f"{score},{'ab'[int(score > 0.5)]},a,{'uvw'[row % 3]}" for row, score in enumerate(scores)]
    (path := tmp_path / "log.csv").write_text("\n".join(["score:b,label,expert,reviewer", *rows]))
    dataset = load_dataset(DataOptions(data=str(path), scores=True, expert_name_column="reviewer"), classes=("a", "b"))
    assert (len(dataset.labels), (dataset.answers >= 0).sum()) == (cases, 120)


def test_what_is_odd_about_many_experts_is_said_once_with_their_whole_names(table):
    names = [f"accounts/fireworks/models/llama-v3p1-405b-instruct-long-context-{n}" for n in range(12)]
    header = ",".join(["x", "label", *(f"expert:{name}" for name in names)])
    rows = [[row, "ab"[row % 2], *["ab"[row % 2]] * 6, *["a" if row else "unsure"] * 6] for row in range(60)]
    outside, flawless = (each for each in load(table(header, rows)).notices if "answers" in each)
    assert outside.startswith("6 of 720 answers are outside the classes")
    assert f"They are from {names[6]!r}, {names[7]!r}" in outside
    assert f"all 360 of the answers from {names[0]!r}, {names[1]!r}" in flawless
