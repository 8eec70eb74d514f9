import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from model_store.errors import InputError, InputTooLargeError
from model_store.inputs import Feature, InputSpec, RowSpec, TextSpec
from model_store.inputs.dates import Dates
from model_store.inputs.in_bulk import encode_columns
from model_store.inputs.text import MAX_CHARACTERS
from model_store.runtime.text_batches import holds_texts
from tests.kit.bundles import TEXT

FIELDS_ONLY = RowSpec(
    features=(
        Feature(name="subject", is_text=True),
        Feature(name="amount"),
        Feature(name="body", is_text=True),
        Feature(name="opened", dates=Dates(first_day=20454, last_day=20600, order="day first")),
        Feature(name="plan", categories=("free", "paid")),
    )
)
MIXED = FIELDS_ONLY.with_text(TEXT)
ROW = {"subject": "my", "amount": 50.25, "body": "card", "opened": "2026-01-08", "plan": "paid"}


def test_without_a_tokenizer_a_row_is_its_fields():
    names = ["amount", "opened (trend)", "opened (weekday)", "opened (day)", "plan"]
    assert [each.name for each in FIELDS_ONLY.fields] == names
    assert FIELDS_ONLY.encode(ROW).tolist() == [50.25, 7, 3, 8, 1]
    assert FIELDS_ONLY.truncated(FIELDS_ONLY.encode(ROW)) is None


def test_with_a_tokenizer_a_row_starts_as_its_text_does():
    encoded = MIXED.encode(ROW)
    assert encoded[: TEXT.shape[0]].tolist() == TEXT.encode(MIXED.text_of(ROW)).tolist()
    for batch in (encoded[None], MIXED.blank()[None], MIXED.noise(1, np.random.default_rng(0))):
        assert (batch.shape[1:], batch.dtype, holds_texts(batch)) == (MIXED.shape, MIXED.dtype, True)
    assert [MIXED.truncated(MIXED.encode(ROW | {"body": "card " * words})) for words in (1, 50)] == [False, True]


def test_the_tokenizer_travels_beside_the_manifest():
    saved = MIXED.model_dump_json()
    read = TypeAdapter(InputSpec).validate_json(saved)
    assert "[CLS]" not in saved
    assert read.with_files({name: MIXED.files()[name] for name in read.file_names}) == MIXED


def test_a_plain_row_is_saved_as_it_was_before_there_were_texts():
    saved = RowSpec(features=(Feature(name="a"),)).model_dump()
    assert (set(saved), set(saved["features"][0]) & {"is_text", "dates"}) == ({"kind", "features"}, set())


@pytest.mark.parametrize("gap", [None, "", "  "])
def test_any_text_may_be_empty(gap):
    assert MIXED.text_of(ROW | {"subject": gap}) == "card"
    assert MIXED.encode(ROW | {"subject": gap, "body": gap})[0] > 0


@pytest.mark.parametrize("word", ["card ", "卡"])
@given(st.lists(st.integers(0, 400), min_size=2, max_size=4))
def test_every_text_starts_within_the_limit_and_nothing_is_dropped(word, lengths):
    texts = [f"<{n}> " + word * length for n, length in enumerate(lengths)]
    joined = TextSpec(max_tokens=64).joined(texts)
    assert all(f"<{n}>".encode() in joined.encode()[: 3 * 64] for n in range(len(texts)))
    assert joined.count(word.strip()) == sum(lengths)


def test_a_bad_text_is_refused_by_its_name():
    with pytest.raises(InputTooLargeError, match="feature 'body' is too long"):
        MIXED.encode(ROW | {"body": "a" * (MAX_CHARACTERS + 1)})
    with pytest.raises(InputError, match="feature 'body' must be text or null"):
        MIXED.encode(ROW | {"body": ["a"]})
    assert MIXED.truncated(MIXED.encode(ROW | dict.fromkeys(["subject", "body"], "a" * MAX_CHARACTERS)))


def test_a_long_text_is_not_tokenised_on_an_event_loop():
    assert MIXED.encode_if_tiny(ROW).tolist() == MIXED.encode(ROW).tolist()
    assert MIXED.encode_if_tiny(ROW | {"body": "card " * 200}) is None


def test_copies_are_known_whatever_the_tokenizer_and_however_far_off_the_date():
    assert FIELDS_ONLY.identity(ROW) == MIXED.identity(ROW | {"opened": "8/1/2026", "body": " card ", "plan": "PAID"})
    others = [{}, {"body": "cart"}, {"subject": "card", "body": "my"}, {"opened": "2030-01-01"}, {"amount": None}]
    assert len({MIXED.identity(ROW | each) for each in [*others, {"opened": "2036-01-01"}]}) == len(others) + 1


@pytest.mark.parametrize("spec", [FIELDS_ONLY, MIXED])
def test_columns_encode_as_their_rows_do_and_a_bad_cell_fails_only_its_row(spec):
    rows = [ROW, dict.fromkeys(ROW), ROW | {"opened": "soon"}, ROW | {"body": 404, "opened": "NaT"}]
    encoded = encode_columns(spec, [[row[name] for row in rows] for name in ROW])
    assert list(encoded.errors) == [2]
    np.testing.assert_array_equal(encoded.tensors[[0, 1, 3]], [spec.encode(rows[n]) for n in (0, 1, 3)])
    assert np.isnan(encoded.codes).sum(axis=1)[[0, 1, 3]].tolist() == [0, 5, 1]
