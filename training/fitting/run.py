"""One run of `deferral fit`, from its config to a published bundle. The command and the Python API both call it."""

import shlex
from collections.abc import Callable
from contextlib import suppress

from model_store.bundle import Bundle
from model_store.errors import BundleError
from model_store.store import Store, check_name
from training.data.sources.stated_classes import merged_descriptions
from training.fitting.blank import publish_blank
from training.fitting.pipeline import fit
from training.fitting.request import FitRequest
from training.fitting.retraining import predecessor, stated_classes, stated_descriptions
from training.fitting.summary import full_summary
from training.frames import with_cached_tables
from training.trainer.processes import is_first_process


def fit_and_publish(request: FitRequest, notify: Callable[[str], None] = print) -> Bundle | None:
    """Returns the new bundle, or None in all of torchrun's processes but the first."""
    store, name = Store(request.store), check_name(request.name)
    if not is_first_process():
        if not request.input:  # A blank bundle has no training to share.
            fit(_with_stated_classes(request, store, lambda _: None), store, lambda _: None, name)
        return None
    store.check_writable(name)
    if request.input:
        bundle = publish_blank(request, request.input, store, name, notify)
        notify("A blank bundle defers everything. `deferral serve --learn` learns from the answers.")
    else:
        fitted = fit(_with_stated_classes(request, store, notify), store, notify, name)
        print("Exporting to ONNX and checking the graph against torch…", flush=True)
        data = with_cached_tables(fitted.config.data).model_dump(mode="json") if fitted.config.data else None
        bundle = fitted.publish(store, name, {"data": data})
        notify(full_summary(fitted, bundle.manifest))
    notify(f"\nPublished {bundle.reference} in {bundle.path}.")
    if request.promote:
        store.promote(name, bundle.version)
    if (promoted := store.promoted(name)) != bundle.version:
        command = f"deferral models promote {bundle.reference} --store {shlex.quote(request.store)}"
        notify(f"{name} still means {name}@{promoted}. To change that, run: {command}")
    return bundle


def _with_stated_classes(request: FitRequest, store: Store, notify: Callable[[str], None]) -> FitRequest:
    """Keeps the classes that were stated for an earlier version, so that a running service can take the new one."""
    data = request.data
    if data is None or data.classes or request.base or "data" not in data.model_fields_set:
        return request
    with suppress(BundleError):
        if (last := predecessor(store, request.name)) and (classes := stated_classes(last.manifest)):
            notify(f"The classes are those of {last.reference}; --classes or another --name starts afresh.")
            descriptions = merged_descriptions(data.descriptions, stated_descriptions(last.manifest))
            stated = data.model_copy(update={"classes": classes, "descriptions": descriptions})
            return request.model_copy(update={"data": stated})
    return request
