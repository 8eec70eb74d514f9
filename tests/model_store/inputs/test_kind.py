import pytest

from model_store.inputs import KINDS
from service.api.predict.payloads import single_input


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_an_input_is_the_same_after_it_is_stored_or_forwarded(kind):
    raw = kind.from_json(kind.json_example)
    request = kind.as_request(raw)
    for copy in (
        kind.restored(kind.stored(raw)),
        single_input(kind, request.media_type, request.content).inputs[0].raw,
    ):
        assert (copy, kind.fingerprint(copy)) == (raw, kind.fingerprint(raw))
    columns = kind.columns(raw)
    assert len(kind.cells(raw, columns, lambda content, suffix: f"file{suffix}")) == len(columns)
