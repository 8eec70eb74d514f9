"""One run of `deferral fit`, from its config to a published bundle. The command and the Python API both call it."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

from model_store.blank import BLANK_SPECS
from model_store.bundle import Bundle
from model_store.errors import BundleError, DeferralError
from model_store.flags import flag, validated
from model_store.store import Store, check_name, default_root
from training.config import FitConfig
from training.data import DataOptions
from training.data.sources.stated_classes import experts_descriptions, merged_descriptions, read_classes
from training.fitting.blank import publish_blank
from training.fitting.pipeline import fit
from training.fitting.retraining import predecessor, stated_classes, stated_descriptions
from training.fitting.summary import full_summary
from training.frames import with_cached_tables
from training.trainer.device import is_first_process


class FitRequest(FitConfig):
    """A fit's config, and where to publish its bundle, which is no part of the bundle's recipe."""

    name: str = flag("default", "the bundle's name", section="the run", exclude=True)
    store: str = flag(
        ..., "the store's folder (default: DEFERRAL_STORE, or models)", default_factory=default_root, exclude=True
    )
    promote: bool = flag(False, "make the new version the one that is served under its name", exclude=True)
    input: str | None = flag(
        None,
        "with --classes and no --data: make a blank bundle, which defers every input of this kind",
        section="the data",
        choices=BLANK_SPECS,
        exclude=True,
    )

    @classmethod
    def from_flags(cls, flags: Mapping[str, Any]) -> Self:
        """Builds a request from the values that were given, where the data's lie beside the others."""
        data = {name: value for name, value in flags.items() if name in DataOptions.model_fields}
        if "base" not in flags:
            data |= _described_classes(data)
        elif "classes" in data:
            raise DeferralError("--base has its own classes, so it can't be used with --classes")
        if "input" in flags or ("classes" in flags and "data" not in flags):
            _check_blank(flags)
            data["data"] = ["the cases to come"]
            data.pop("experts", None)  # It has given its descriptions, and a refit asks nobody.
        if "data" in data:
            data["data"], *data["more_data"] = data["data"]
        own = {name: value for name, value in flags.items() if name in cls.model_fields}
        return validated(cls, own | {"data": None if "base" in flags and "data" not in data else data})


def _described_classes(data: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `classes` and `descriptions` among the data's options, as far as the flags give them."""
    classes = read_classes(data["classes"]) if "classes" in data else {}
    descriptions = merged_descriptions(classes, experts_descriptions(data["experts"]) if "experts" in data else {})
    return {name: value for name, value in (("classes", tuple(classes)), ("descriptions", descriptions)) if value}


def _check_blank(flags: Mapping[str, Any]) -> None:
    if "data" in flags or not {"classes", "input"} <= flags.keys():
        raise DeferralError("a blank bundle takes both --classes and --input, and no --data")
    if "costs" in flags or "expert" in flags:
        raise DeferralError("--costs and --expert need --data, and a blank bundle has none")
    if "time_limit" in flags or "max_latency_ms" in flags:
        raise DeferralError(
            "--time-limit and --max-latency-ms bound a comparison, and a blank bundle's refits make none"
        )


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
