"""What a service must have in order to learn. It is checked at the start, when someone is there to put it right."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.manifest import BUILT_IN_DATA
from model_store.store import Store

_TRAIN_EXTRA = ("torch", "onnx", "onnxscript", "pyarrow", "sklearn")


def check_train_extra() -> None:
    if missing := [name for name in _TRAIN_EXTRA if find_spec(name) is None]:
        raise DeferralError(f"learning needs {missing[0]}; in Deferral's folder, run `pip install '.[train]'`")


def check_can_learn(store: Store, bundle: Bundle) -> None:
    store.check_writable(bundle.name)
    if lost := [name for name in _files_of(bundle.manifest.recipe) if not Path(name).expanduser().exists()]:
        # A refit on the cases alone would forget the easy inputs, which seldom reach an expert.
        raise DeferralError(
            f"--learn refits {bundle.reference} on its original data as well as the cases, and there is no {lost[0]!r}"
            f" from {Path.cwd()}. Put it back, serve from the folder of the fit, or promote a new fit"
        )


def _files_of(recipe: dict[str, Any]) -> Iterator[str]:
    """Yields the files that a refit will read."""
    flags = recipe.get("refit_flags", recipe)
    data = flags.get("data") or {}
    yield from (each for each in (data.get("data"), *data.get("more_data", ())) if each and each not in BUILT_IN_DATA)
    if (flags.get("base") or "").lower().endswith(".onnx"):
        yield flags["base"]
