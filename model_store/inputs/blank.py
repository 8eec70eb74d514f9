"""The inputs that a blank bundle can take, which has seen no data to learn a spec from."""

from collections.abc import Callable

from tokenizers import Tokenizer, models

from model_store.inputs import ImageSpec, InputSpec, TextSpec
from model_store.inputs.text import TOKENIZER_FILE


def _any_text() -> TextSpec:
    tokenizer = Tokenizer(models.WordLevel({"": 0}, unk_token=""))
    return TextSpec().with_files({TOKENIZER_FILE: tokenizer.to_str().encode()})


# An input is still decoded, so that one which no later version could read is refused.
BLANK_SPECS: dict[str, Callable[[], InputSpec]] = {"text": _any_text, "image": lambda: ImageSpec(height=32, width=32)}
