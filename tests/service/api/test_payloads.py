import tracemalloc

import orjson
import pytest

from model_store.errors import InputTooLargeError
from service.api.payloads import MAX_BATCH, batch_inputs, single_input


@pytest.mark.parametrize("parse", [single_input, batch_inputs])
@pytest.mark.parametrize("value", [b"0,", b"[", b'{"":'])
def test_json_with_too_many_values_is_refused_before_it_is_built(parse, value):
    body = b"[" + value * 2_000_000 + b"0]"
    tracemalloc.start()
    try:
        with pytest.raises(InputTooLargeError, match="too many values"):
            parse("application/json", body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


def test_a_full_batch_of_wide_rows_is_within_the_limit():
    features = {f"pixel {index}": 0.5 for index in range(3072)}
    assert batch_inputs("", orjson.dumps({"inputs": [{"features": features}] * MAX_BATCH})) == [features] * MAX_BATCH
