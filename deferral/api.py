"""The Python API, which `import deferral` gives. docs/reference/python.md describes it."""

import html
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from model_store.bundle import Bundle
from model_store.errors import DeferralError, InputError
from model_store.files import write_private
from model_store.inputs.python_values import encoded_values, input_columns
from model_store.runtime import Device
from model_store.store import Store, default_root
from service.offline import Decision, OfflineDecider, OfflineModel, policy_for, unapplied
from training.command_line import install_advice

if TYPE_CHECKING:
    from training.convert.own_model import OwnModel

__all__ = ["Decision", "DeferralError", "InputError", "Model", "Report", "evaluate", "fit", "load"]


class _Frame(Protocol):
    """A DataFrame."""

    @property
    def columns(self) -> Any: ...


_Path = str | os.PathLike[str]
_Costs = Mapping[Any, Mapping[Any, float]] | Literal["distance"]
_FRAME_STYLE = "width: 100%; height: 48em; border: 1px solid #8884; resize: vertical"


class Model:
    """One version of a bundle, which `fit` and `load` give. Threads may share it."""

    def __init__(self, bundle: Bundle, device: Device, scorer: "OwnModel | None" = None) -> None:
        """Wraps a bundle. `scorer` is the fit's base, where the bundle couldn't hold it and takes its scores."""
        self._bundle, self._device, self._scorer = bundle, device, scorer

    @property
    def name(self) -> str:
        return self._bundle.name

    @property
    def version(self) -> int:
        return self._bundle.version

    @property
    def classes(self) -> tuple[str, ...]:
        return self._bundle.manifest.classes

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `decide` reads."""
        return self._scorer.columns if self._scorer else tuple(input_columns(self._bundle.manifest))

    def decide(
        self,
        inputs: _Frame | Iterable[Any],
        *,
        c0: float | None = None,
        costs: _Costs | None = None,
        policy: Mapping[str, Any] | None = None,
    ) -> list[Decision]:
        """Returns a decision for each input, in order, as a service would make it. Nobody is consulted.

        `inputs` is a DataFrame, or a list of dicts, texts or images. `policy` has the fields of GET /policy, and `c0`
        and `costs` override it. What is left out is the bundle's.
        """
        chosen = policy_for(self._bundle, policy or {}, c0=c0, costs=costs)
        for warning in unapplied(chosen):
            warnings.warn(warning, stacklevel=2)
        if self._scorer:
            inputs = self._scorer.with_scores(inputs)
        return OfflineDecider(self._running, chosen).decisions(encoded_values(self._bundle.manifest, inputs))

    def __repr__(self) -> str:
        return f"<deferral.Model {self._bundle.reference}>"

    @cached_property
    def _running(self) -> OfflineModel:
        return OfflineModel(self._bundle, self._device)


@dataclass(frozen=True, repr=False)
class Report:
    """An evaluation, which displays as a page in a notebook and as text elsewhere."""

    text: str
    html: str
    figures: dict[str, Any]  # As `deferral evaluate --json` writes them.

    def save(self, path: _Path) -> None:
        """Writes the page, which needs no other file."""
        write_private(Path(path), self.html.encode(errors="replace"))  # It shows inputs, which may be any text.

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # In a frame of its own, so that its styles don't become the notebook's.
        return f'<iframe title="Evaluation" sandbox style="{_FRAME_STYLE}" srcdoc="{html.escape(self.html)}"></iframe>'


def load(name: str = "default", *, store: _Path | None = None, device: Device = "auto") -> Model:
    """Opens NAME's promoted version, or NAME@VERSION. The store is DEFERRAL_STORE, or else `models`."""
    bundle = Store(_folder(store)).open(name)
    for caution in bundle.manifest.cautions:
        warnings.warn(caution, stacklevel=2)
    return Model(bundle, device)


def fit(
    data: _Frame | _Path | Sequence[_Frame | _Path] | None,
    *,
    base: object = None,
    classes: Sequence[Any] | Mapping[Any, str | None] | _Path | None = None,
    c0: float | None = None,
    costs: _Costs | None = None,
    name: str = "default",
    store: _Path | None = None,
    promote: bool = False,
    device: Device = "auto",
    max_conversion_seconds: float = 120,
    **options: Any,
) -> Model:
    """Learns when to defer, and publishes the name's next version.

    `data` has the columns `label` and `expert` beside the inputs. `base` is a classifier to keep as it is: any fitted
    model with `predict_proba`, or what --base takes. `classes` may map each name to a description. The `options` are
    the other flags of `deferral fit`, as in `label_column="truth"`.

    A fitted model goes into the bundle as ONNX. If it can't, the bundle takes its scores: the model that is returned
    gets those by calling it, but a service must be sent them.
    """
    named = {"base": base, "classes": classes, "c0": c0, "costs": costs, "name": name, "promote": promote}
    with _needing_extras():
        from deferral import in_memory

        options |= named | {"store": _folder(store), "device": device}
        bundle, scorer = in_memory.fit(data, options, max_conversion_seconds)
        return Model(bundle, device, scorer)


def evaluate(
    model: Model | str = "default",
    data: _Frame | _Path | None = None,
    *,
    c0: float | None = None,
    costs: _Costs | None = None,
    store: _Path | None = None,
    **options: Any,
) -> Report:
    """Says whether deferring pays, and which c0 to set: on `data`, or else on the rows that the fit held out.

    `store` is where a model is found by its name. The `options` are the other flags of `deferral evaluate`, as in
    `current_threshold=0.8`.
    """
    if not isinstance(model, Model | str):
        raise TypeError(f"the first argument is a model or its name, not a {type(model).__name__}; data comes second")
    model = model if isinstance(model, Model) else Model(Store(_folder(store)).open(model), "auto")
    with _needing_extras():
        from deferral import in_memory
        from training.report.html_page import as_html
        from training.report.text import as_text

        evaluation, trial = in_memory.evaluate(model._bundle, model._scorer, data, options | {"c0": c0, "costs": costs})
    return Report(as_text(evaluation), as_html(evaluation, trial), json.loads(evaluation.as_json()))


def _folder(store: _Path | None) -> Path:
    """Returns the store's absolute path, since a notebook may change its working folder while it holds a model."""
    return Path(store or default_root()).expanduser().absolute()


@contextmanager
def _needing_extras() -> Iterator[None]:
    """Adds what to install to the error for a missing package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(install_advice(error, "notebook"), name=error.name) from error
