"""`deferral.fit` and `deferral.evaluate` on Python's own objects: keywords, DataFrames and fitted models."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.flags import keywords_as_flags, validated
from model_store.inputs.python_values import is_frame
from model_store.spelling import fold
from training.data import DataOptions
from training.fitting.request import FitRequest
from training.fitting.run import fit_and_publish
from training.frames import FRAME, as_source, cached_tables, coded_categories, named_sources
from training.report.config import EvaluateConfig
from training.report.evaluation import Evaluation
from training.report.row_choice import Trial
from training.report.run import evaluate_bundle

if TYPE_CHECKING:
    from training.convert.own_model import OwnModel

_A_DAY = 86_400


def fit(data: Any, keywords: dict[str, Any], seconds: float) -> tuple[Bundle, "OwnModel | None"]:
    """Returns the new bundle, and the base's model if the bundle takes its scores in place of holding it.

    `seconds` is the time that converting a fitted model may take.
    """
    model = None if isinstance(keywords["base"], str | os.PathLike) else keywords.pop("base")
    flags = keywords_as_flags(FitRequest, keywords)
    if isinstance(classes := keywords["classes"], Mapping):
        # A gap in a DataFrame's column of descriptions is NaN.
        described = {str(name): text if isinstance(text, str) else "" for name, text in classes.items()}
        flags["classes"] = described if model is None else list(described)
    given = [] if data is None else data if isinstance(data, list | tuple) else [data]
    if not given and model is None and not flags.keys() & {"base", "input"}:
        raise DeferralError("there is nothing to fit: give data or a base")
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise DeferralError(f"max_conversion_seconds must be a number, 0 or more, not {seconds!r}")
    if model is None:
        return _publish(_with_data(flags, given) if given else flags), None

    from training.convert import own_base  # Only this needs pandas and the converters.

    flags, scorer = own_base.with_own_base(flags, model, given, min(seconds, _A_DAY))
    if scorer is None:
        return _publish(flags, converted=flags["base"]), None
    bundle = _publish(flags)
    print(own_base.serving_advice(scorer))
    return bundle, scorer


def _with_data(flags: dict[str, Any], given: list[Any] | tuple[Any, ...]) -> dict[str, Any]:
    if "base" not in flags and is_frame(given[0]):
        texts = set(map(fold, flags.get("text_column", ["text"])))
        codes = [name for name in coded_categories(given[0]) if fold(name) not in texts]
        flags = flags | {"categorical": [*flags.get("categorical", ()), *codes]}
    image_column = flags.get("image_column", "image")
    if fold(image_column) in map(fold, flags.get("ignore", ())):
        image_column = ""
    return flags | named_sources(given, [as_source(each, image_column) for each in given])


def _publish(flags: Mapping[str, Any], converted: str = "") -> Bundle:
    """Fits and publishes. Messages call a `converted` model by its class, and not by its file in the cache."""

    def reworded(message: object) -> str:
        return str(message).replace(converted, f"the {Path(converted).stem}") if converted else str(message)

    try:
        bundle = fit_and_publish(FitRequest.from_flags(flags), lambda line: print(reworded(line)))
    except DeferralError as error:
        error.args = (reworded(error),)
        raise
    if bundle is None:
        raise DeferralError("under torchrun, use the command: only its first process publishes")
    return bundle


def evaluate(
    bundle: Bundle, scorer: "OwnModel | None", data: Any, keywords: Mapping[str, Any]
) -> tuple[Evaluation, Trial]:
    """Returns the figures, and the scored rows that they come from. `scorer` gives the scores that the bundle takes."""
    if files := sorted({"html", "json"} & keywords.keys()):
        raise TypeError(f"there is no option {files[0]!r}; the report has `save` and `figures`")
    config = validated(EvaluateConfig, keywords_as_flags(EvaluateConfig, {**keywords, "store": bundle.path.parents[1]}))
    fitted = DataOptions.model_validate(bundle.manifest.recipe.get("data") or {})
    if data is None:
        sources = cached_tables(fitted)
        named = named_sources(sources, sources, "the fit's data" if scorer else FRAME)
        if not named["tables"]:
            return evaluate_bundle(bundle, config)
    else:
        options = fitted.after_fit(config.data_overrides)
        if scorer:
            from training.convert import own_base

            source = own_base.scored_table(scorer, data, options)
        else:
            source = as_source(data, options.image_column if bundle.manifest.input.kind == "image" else "")
        named = named_sources([data], [source])
    first, *others = named["data"]
    return evaluate_bundle(bundle, config.model_copy(update=named | {"data": first, "more_data": tuple(others)}))
