import tracemalloc

import orjson
import pytest

from model_store.errors import InputError, InputTooLargeError
from model_store.inputs import KINDS
from service.api.predict.payloads import MAX_BATCH, batch_inputs, single_input


@pytest.mark.parametrize("parse", [single_input, batch_inputs])
@pytest.mark.parametrize("value", [b"0,", b"[", b'{"":'])
def test_json_with_too_many_values_is_refused_before_it_is_built(parse, value):
    body = b"[" + value * 2_000_000 + b"0]"
    tracemalloc.start()
    try:
        with pytest.raises(InputTooLargeError, match="too many values"):
            parse(KINDS["row"], "application/json", body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


def test_a_full_batch_of_wide_rows_is_within_the_limit():
    features = {f"pixel {index}": 0.5 for index in range(3072)}
    inputs = batch_inputs(KINDS["row"], "", orjson.dumps({"inputs": [{"features": features}] * MAX_BATCH}))
    assert [each.raw for each in inputs.inputs] == [features] * MAX_BATCH


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("row", b"bytes", "takes a row"),
        ("row", b'{"image": ""}', "takes a row"),
        ("image", b'{"features": {}}', "takes an image"),
    ],
)
def test_an_input_of_another_kind_is_refused(kind, body, cause):
    with pytest.raises(InputError, match=cause):
        single_input(KINDS[kind], "", body)
