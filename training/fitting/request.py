"""What `deferral fit` and `deferral.fit` are asked for. Like the config, it is checked without torch."""

from collections.abc import Mapping
from typing import Any, Self

from model_store.errors import DeferralError
from model_store.flags import flag, validated
from model_store.inputs.blank import BLANK_SPECS
from model_store.store import default_root
from training.config import FitConfig
from training.options.data import DataOptions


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
        if "base" in flags and "classes" in data:
            raise DeferralError("--base has its own classes, so it can't be used with --classes")
        if "base" not in flags and data.keys() & {"classes", "experts"}:
            data |= _described_classes(data)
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
    from training.data.sources.stated_classes import experts_descriptions, merged_descriptions, read_classes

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
