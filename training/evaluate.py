"""python -m training.evaluate: whether a bundle pays, by how much, and which c0 to set."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from model_store.errors import DeferralError, exit_on_error
from model_store.rule import MAX_C0
from model_store.store import Store, default_root
from training.extras import needs_extra

with exit_on_error(), needs_extra("train"):
    from training.data import DataOptions
    from training.data.numbers import DecimalMark
    from training.report.evaluation import evaluate
    from training.report.page import as_html
    from training.report.settings import Goals
    from training.report.text import as_text
    from training.report.trial import prepare


def _up_to(most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if not 0 <= value <= most:
            raise argparse.ArgumentTypeError(f"must be from 0 to {most:g}, such as 0.8 or 80%, not {text}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    summary = "Score a bundle as it is served, and say whether it pays and which c0 to set."
    parser = argparse.ArgumentParser(prog="python -m training.evaluate", description=summary)
    add = parser.add_argument_group("the bundle").add_argument
    add("--model", default="default", metavar="NAME[@VERSION]", help="default: default")
    add("--store", default=default_root(), help="default: DEFERRAL_STORE, or models")
    add("--device", choices=["auto", "cpu", "cuda"], default="auto", help="default: auto")
    add = parser.add_argument_group("the data (default: as the bundle was fitted)").add_argument
    add("--data", help="as for training.fit")
    for column in ("label", "expert", "image"):
        add(f"--{column}-column", metavar="COLUMN")
    add("--ignore", nargs="*", action="extend", metavar="COLUMN", help="columns to leave out")
    add("--decimal", choices=get_args(DecimalMark), metavar="MARK", help="the decimal mark, as for training.fit")
    add("--expert", help="column, model:NAME, or specialist:CLASSES:ACCURACY")
    add = parser.add_argument_group("your questions").add_argument
    add("--c0", type=_up_to(MAX_C0), help="the cost of a review, where a wrong answer costs 1 (default: the bundle's)")
    add("--current-threshold", type=_up_to(1), metavar="T", help="compare with reviewing whatever scores under T")
    add("--deferral-rate", type=_up_to(1), metavar="SHARE", help="find the c0 that defers this share")
    add("--accuracy", type=_up_to(1), metavar="SHARE", help="find the c0 that reaches this accuracy")
    add = parser.add_argument_group("the output").add_argument
    add("--html", type=Path, metavar="PATH", help="the report (default: evaluation-NAME-VERSION.html)")
    add("--json", type=Path, metavar="PATH", help="the figures (default: the report's path, ending in .json)")
    return parser


def _write(path: Path, content: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise DeferralError(f"can't write {path} ({error.strerror})") from error


def _check_ending(flag: str, path: Path, *endings: str) -> Path:
    """So that a slip can't overwrite the data, or one output the other."""
    if path.suffix.lower() not in endings:
        raise DeferralError(f"{flag} must name a file that ends in {endings[0]}, not {path}")
    return path


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    with exit_on_error():
        store = Store(flags.store)
        bundle = store.open(flags.model)
        default = Path(f"evaluation-{bundle.name}-{bundle.version}.html")
        html = _check_ending("--html", flags.html or default, ".html", ".htm")
        json = _check_ending("--json", flags.json or html.with_suffix(".json"), ".json")
        given = {name: value for name in DataOptions.model_fields if (value := vars(flags).get(name)) is not None}
        trial = prepare(bundle, store, given, flags.expert, flags.device)
        c0 = bundle.manifest.c0 if flags.c0 is None else flags.c0
        evaluation = evaluate(trial, Goals(c0, flags.current_threshold, flags.deferral_rate, flags.accuracy))
        print(as_text(evaluation), flush=True)
        _write(json, evaluation.as_json())
        _write(html, as_html(evaluation, trial))
        print(f"\nWrote {html} and {json}.")


if __name__ == "__main__":
    main()
