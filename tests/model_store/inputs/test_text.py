import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_store.errors import BundleError, InputError, InputTooLargeError
from model_store.inputs import KINDS, TextSpec
from model_store.inputs.text import MAX_CHARACTERS, TOKENIZER_FILE
from model_store.runtime.text_batches import by_length, next_batch
from model_store.store import Store
from tests.kit.bundles import TEXT, publish_text
from tests.kit.language_models import VOCABULARY, tokenizer


def ids(*words):
    return [VOCABULARY[word] for word in words]


def test_a_text_is_its_count_of_tokens_and_their_ids():
    row = TEXT.encode("My CARD")
    assert row.tolist() == [4, *ids("[CLS]", "my", "card", "[SEP]"), 0, 0, 0, 0]
    assert (row.dtype, TEXT.truncated(row)) == (np.int32, False)


@pytest.mark.parametrize(("words", "cut"), [(5, False), (6, False), (7, True), (10_000, True)])
def test_a_long_text_keeps_its_start_and_its_last_mark(words, cut):
    row = TEXT.encode("my " + "card " * (words - 1))
    kept = ids("[CLS]", "my", *["card"] * min(5, words - 1), "[SEP]")
    assert (row[1 : 1 + abs(row[0])].tolist(), TEXT.truncated(row)) == (kept, cut)


def test_a_text_that_is_not_read_to_its_end_counts_as_cut():
    row = TEXT.encode("my" + " " * 1000 + "card")
    assert row.tolist()[:5] == [-3, *ids("[CLS]", "my", "[SEP]"), 0]


def test_the_tokenizers_own_limit_and_padding_are_overruled():
    own = tokenizer()
    own.enable_truncation(3)
    own.enable_padding(length=20)
    spec = TextSpec(max_tokens=8, prefix="why ").with_files({TOKENIZER_FILE: own.to_str().encode()})
    assert spec.encode("my card").tolist() == TEXT.encode("why my card").tolist()


@given(st.text(st.characters()))
def test_any_string_is_encoded_or_refused(text):
    if text.strip() and not any("\ud800" <= each <= "\udfff" for each in text):
        assert 2 <= abs(TEXT.encode(text)[0]) <= TEXT.max_tokens
    else:
        with pytest.raises(InputError, match=r"empty|surrogate"):
            TEXT.encode(text)


def test_the_limit_is_in_characters_however_the_text_is_sent():
    kind, longest = KINDS["text"], "😀" * MAX_CHARACTERS
    assert kind.from_json(longest) == kind.from_file(longest.encode("utf-8-sig")) == longest
    for read, sent in [(kind.from_json, longest + "a"), (kind.from_file, b"a" * 10**6), (TEXT.encode, longest + "a")]:
        with pytest.raises(InputTooLargeError, match="100,000 characters"):
            read(sent)


def test_a_bundle_carries_its_tokenizer_under_a_checksum(tmp_path):
    bundle = publish_text(tmp_path)
    assert bundle.manifest.input == TEXT
    assert "[CLS]" not in bundle.manifest.model_dump_json()
    (file := bundle.path / TOKENIZER_FILE).chmod(0o644)
    file.write_text(file.read_text().replace("card", "cart"))
    with pytest.raises(BundleError, match=r"tokenizer\.json doesn't match its checksum"):
        Store(tmp_path).open("default")
    file.unlink()
    with pytest.raises(BundleError, match=r"tokenizer\.json can't be read"):
        Store(tmp_path).open("default")


@given(st.lists(st.integers(-700, 700), min_size=1, max_size=40), st.sampled_from([1, 4]))
def test_texts_run_in_groups_of_one_padded_length_and_come_back_in_order(counts, step):
    def run(group):
        assert len(set(np.ceil(np.abs(group[:, 0]).clip(1) / step))) == 1
        return [group[:, 1]]

    batch = np.array([counts, range(len(counts))], np.int32).T
    assert by_length(run, step, batch)[0].tolist() == list(range(len(counts)))


@pytest.mark.parametrize(
    ("counts", "rows", "tokens", "expected"),
    [
        ([5, 9, 5, 7, 9, 5], 32, 35, [0, 2, 5, 1, 4]),
        ([5, 9, 5, 7, 9, 5], 4, 999, [0, 2, 5]),
        ([5, 9, 5, 5], 2, 999, [0, 2]),
        ([200, 5, 200], 32, 35, [0]),
        ([], 32, 35, []),
    ],
)
def test_a_batch_takes_the_oldest_texts_with_the_others_of_their_length(counts, rows, tokens, expected):
    assert next_batch(counts, rows, tokens) == expected
