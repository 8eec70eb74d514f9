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


def test_the_flag_names_a_text_and_the_other_columns_stay_features(load):
    rows, columns = beside(["a", "b"] * 30), ("plan", "Body", "label", "expert")
    features = load(rows, columns, text_column=("plan",)).inputs.default_spec().features
    assert [(each.name, each.is_text) for each in features] == [("plan", True), ("Body", True)]
    for column, cause in [("body", r"no column 'body' \(--text-column\)"), ("label", "another use")]:
        with pytest.raises(DataError, match=cause):
            load(text_column=(column,))


def test_a_model_of_one_text_takes_its_column_and_says_what_goes_unread(load):
    rows, columns = beside(["a.png"] * 60), ("image", "Body", "label", "expert")
    dataset = load(rows, columns, text_column=("body",), text_alone=True)
    assert texts(dataset) == TEXTS
    assert "The model reads only the text in 'Body', and not 'image'." in dataset.notices
    with pytest.raises(DataError, match="takes one text, and --text-column names 'Body', 'image'"):
        load(rows, columns, text_column=("body", "image"), text_alone=True)
    with pytest.raises(DataError, match=r"no column 'text' \(--text-column\)"):
        load(beside([1, 2] * 30), ("age", "Body", "label", "expert"), text_alone=True)


@pytest.mark.parametrize("sentences", [TEXTS, [f"我的卡还没有到{number}" for number in range(60)]])
def test_free_text_alone_or_beside_an_id_is_the_input_under_any_name(load, sentences):
    rows = [(number, text, *row[1:]) for number, (text, row) in enumerate(zip(sentences, ROWS, strict=True))]
    dataset = load(rows, ("id", "what they said", "label", "expert"))
    assert (texts(dataset), dataset.text_column) == (sentences, "what they said")
    assert dataset.notices == ("The model reads only the text in 'what they said', and not 'id'.",)
    assert texts(load([row[1:] for row in rows], ("x", "label", "expert"))) == sentences


def test_texts_that_differ_only_in_case_or_spaces_share_a_split(load):
    dataset = load([*ROWS, *((text.upper().replace(" ", "  "), *rest) for text, *rest in ROWS)])
    assert dataset.splits[:60].tolist() == dataset.splits[60:].tolist()


@pytest.mark.parametrize(("text", "cause"), [(" ", "is empty"), ("a" * 100_001, "is too long")], ids=["empty", "long"])
def test_a_text_that_the_service_would_refuse_is_named(load, text, cause):
    with pytest.raises(DataError, match=f"line 62 of .*: the text {cause}"):
        load([*ROWS, (text, "card", "card")])
