import pytest

from model_store.inputs import Feature
from tests.kit.language_models import messages, save_table
from training.data import DataError, DataOptions, load_dataset

ROWS = list(messages(60))
TEXTS = [text for text, _, _ in ROWS]


@pytest.fixture
def load(tmp_path):
    def loaded(rows=ROWS, columns=("text", "label", "expert"), features=None, **options):
        data = save_table(tmp_path / "table.csv", rows, columns)
        return load_dataset(DataOptions(data=data, **options), features=features)

    return loaded


def beside(cells):
    return [(cell, *row) for cell, row in zip(cells, ROWS, strict=False)]


def texts(dataset):
    return list(dataset.inputs.raw(range(len(dataset.inputs))))


def test_a_lone_column_called_text_is_the_input(load):
    assert texts(load(columns=(" Text", "label", "expert"))) == TEXTS
    assert texts(load(beside(range(60)), ("", "text", "label", "expert"))) == TEXTS
    assert texts(load(beside(range(60)), ("id", "text", "label", "expert"), ignore=("id",))) == TEXTS


def test_it_stays_a_feature_for_a_flag_or_a_model_that_says_so(load):
    assert load(categorical=("text",)).inputs.kind == "row"
    assert load(features=[Feature(name="text", categories=("a",))]).inputs.kind == "row"


def test_the_flag_picks_a_column_and_says_what_goes_unread(load):
    dataset = load(beside(["a.png"] * 60), ("image", "Body", "label", "expert"), text_column="body")
    assert texts(dataset) == TEXTS
    assert "The model reads only the text in 'Body', and not 'image'." in dataset.notices
    for column, cause in [("body", r"no column 'body' \(--text-column\)"), ("label", "another use")]:
        with pytest.raises(DataError, match=cause):
            load(text_column=column)


@pytest.mark.parametrize("sentences", [TEXTS, [f"我的卡还没有到{number}" for number in range(60)]])
def test_free_text_is_recognised_and_the_flag_is_named(load, sentences):
    rows = [(number, text, *row[1:]) for number, (text, row) in enumerate(zip(sentences, ROWS, strict=True))]
    with pytest.raises(DataError, match=r"holds free text.* --text-column 'the body'"):
        load(rows, ("id", "the body", "label", "expert"))
    notices = load([(row[0] % 7, *row[1:]) for row in rows], ("age", "note", "label", "expert")).notices
    (warning,) = [each for each in notices if "'note'" in each and each.startswith("Warning")]
    assert "--text-column note" in warning


@pytest.mark.parametrize(
    "cells", [[f"AB-{n}" for n in range(60)], ["a very long category name", "and yet another one"] * 30]
)
def test_ids_and_wordy_categories_are_no_free_text(load, cells):
    dataset = load([(cell, label) for cell, (_, label, _) in zip(cells, ROWS, strict=True)], ("code", "label"))
    assert not any("free text" in each for each in dataset.notices)


def test_texts_that_differ_only_in_case_or_spaces_share_a_split(load):
    dataset = load([*ROWS, *((text.upper().replace(" ", "  "), *rest) for text, *rest in ROWS)])
    assert dataset.splits[:60].tolist() == dataset.splits[60:].tolist()


@pytest.mark.parametrize(("text", "cause"), [(" ", "is empty"), ("a" * 100_001, "is too long")], ids=["empty", "long"])
def test_a_text_that_the_service_would_refuse_is_named(load, text, cause):
    with pytest.raises(DataError, match=f"line 62 of .*: the text {cause}"):
        load([*ROWS, (text, "card", "card")])
