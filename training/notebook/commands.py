"""Runs the commands on keyword arguments, so that both take the same options and give the same results."""

import argparse
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from model_store.bundle import Bundle
from model_store.costs import with_text_keys
from model_store.errors import DeferralError
from model_store.spelling import fold
from training import evaluate as evaluate_command
from training import fit as fit_command
from training.data import DataOptions
from training.evaluation.report.html_page import as_html
from training.evaluation.report.text import as_text
from training.notebook.frames import as_source, coded_categories, is_frame
from training.notebook.report import Report

if TYPE_CHECKING:
    from training.notebook.own_model import OwnModel

_Value = TypeVar("_Value")

_FRAME_FILE = "DataFrame.parquet"
_A_DAY = 86_400


def fit(data: Any, options: Mapping[str, Any], seconds: float) -> tuple[Bundle, "OwnModel | None"]:
    """Returns the bundle, and the base's model if the bundle takes its scores in place of holding it.

    `seconds` is the time that converting a fitted model may take.
    """
    options = {name: value for name, value in options.items() if value is not None}
    sources = [] if data is None else data if isinstance(data, list | tuple) else [data]
    if not sources and not options.keys() & {"base", "input"}:
        raise DeferralError("there is nothing to fit: give data or a base")
    if not (isinstance(seconds, int | float) and seconds >= 0):
        raise DeferralError(f"max_conversion_seconds must be a number, 0 or more, not {seconds!r}")
    model = None if isinstance(options.get("base", ""), str | os.PathLike) else options.pop("base")
    if model is None and "base" not in options and sources and is_frame(sources[0]):
        text_column = fold(options.get("text_column", "text"))
        codes = [name for name in coded_categories(sources[0]) if fold(name) != text_column]
        options["categorical"] = [*_listed(options.get("categorical", [])), *codes]
    flags, own = _flags(fit_command.parser(), options), None
    if model is not None:
        from training.notebook import own_base  # Only this needs pandas and the converters.

        own = own_base.set_base(flags, model, sources, min(seconds, _A_DAY))
    elif sources:
        ignored = {fold(name) for name in getattr(flags, "ignore", ())}
        image_column = options.get("image_column", "image")
        flags.data = [as_source(each, "" if fold(image_column) in ignored else image_column) for each in sources]
    names = _SourceNames(getattr(flags, "data", ()), sources)
    if model is not None and own is None:
        names.known[flags.base] = f"the {Path(flags.base).stem}"
    with names.in_errors():
        bundle = fit_command.run(flags, lambda line: print(names.put_into(line)))
    if bundle is None:
        raise DeferralError("under torchrun, use the command: only its first process publishes")
    if own:
        print(own_base.serving_advice(own))
    return bundle, own


def evaluate(bundle: Bundle, own: "OwnModel | None", data: Any, options: Mapping[str, Any]) -> Report:
    """`own` gives the scores that the bundle takes."""
    if files := sorted({"html", "json"} & options.keys()):
        raise TypeError(f"there is no option {files[0]!r}; the report has `save` and `figures`")
    flags = _flags(evaluate_command.parser(), {**options, "store": bundle.path.parents[1]})
    fitted = DataOptions.from_recipe(bundle.manifest.recipe.get("data") or {})
    if data is None:
        kept = [each for each in fitted.sources if Path(each).name == _FRAME_FILE and Path(each).exists()]
        names = _SourceNames(kept, [None] * len(kept), "the fit's data" if own else "the DataFrame")
    else:
        given = {name: value for name in DataOptions.model_fields if (value := vars(flags).get(name)) is not None}
        reading = fitted.after_fit(given)
        if own:
            from training.notebook import own_base

            flags.data = own_base.scored_source(own, data, reading)
        else:
            flags.data = as_source(data, reading.image_column * (bundle.manifest.input.kind == "image"))
        names = _SourceNames([flags.data], [data])
    with names.in_errors():
        evaluation, trial = evaluate_command.run(bundle, flags)
    evaluation = names.put_into(evaluation)
    return Report(as_text(evaluation), as_html(evaluation, trial), json.loads(evaluation.as_json()))


class _SourceNames:
    """What the user calls each of the files in the cache that stand for their `sources`."""

    def __init__(self, files: Sequence[str], sources: Sequence[Any], frame: str = "the DataFrame") -> None:
        self.known: dict[str, str] = {}
        for position, (file, source) in enumerate(zip(files, sources, strict=True)):
            if isinstance(source, str | os.PathLike):
                self.known[file] = str(source)
            else:
                self.known[file] = frame if len(files) == 1 else f"{frame} at position {position}"

    def put_into(self, value: _Value) -> _Value:
        """Returns a text, or a record of them, with these names in place of the files'."""
        found: Any = value
        if isinstance(found, str):
            for file, name in self.known.items():
                found = found.replace(file, name)
        elif type(found) is list:
            found = list(map(self.put_into, found))
        elif type(found) is dict:
            found = {key: self.put_into(each) for key, each in found.items()}
        elif is_dataclass(found) and not isinstance(found, type):
            found = replace(found, **{each.name: self.put_into(getattr(found, each.name)) for each in fields(found)})
        return cast(_Value, found)

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        try:
            yield
        except DeferralError as error:
            error.args = (self.put_into(str(error)),)
            raise


def _flags(parser: argparse.ArgumentParser, options: Mapping[str, Any]) -> argparse.Namespace:
    actions = {each.dest: each for each in parser._actions if each.dest != "help"}
    if unknown := [name for name in options if name not in actions]:
        raise TypeError(f"there is no option {unknown[0]!r}; there are {', '.join(actions)}")
    words = [word for name, value in options.items() if value is not None for word in _words(actions[name], value)]
    parser.exit_on_error = False
    try:
        flags, surplus = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise DeferralError(str(error)) from None
    if surplus:
        raise DeferralError(f"an option has more values than it takes: {', '.join(surplus)}")
    return flags


def _words(action: argparse.Action, value: Any) -> list[str]:
    flag, *negation = action.option_strings
    if action.nargs == 0:
        return [flag] if value else negation
    if action.dest == "costs" and isinstance(value, Mapping):
        return [f"{flag}={json.dumps(with_text_keys(value))}"]
    values = [f"{key}={each}" for key, each in value.items()] if isinstance(value, Mapping) else _listed(value)
    if isinstance(action, argparse._AppendAction):
        # Joined to its flag, a value may start with a dash.
        return [f"{flag}={each}" for each in values] or [flag] * (action.nargs == "*")
    return [f"{flag}={values[0]}"] if len(values) == 1 else [flag, *map(str, values)]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, set | frozenset) or np.ndim(value) else [value]
