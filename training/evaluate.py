"""python -m training.evaluate: whether a bundle pays, by how much, and which c0 to set."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from model_store.bundle import Bundle
from model_store.costs import read_costs
from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser
from model_store.private import write_private
from model_store.rule import MAX_C0
from model_store.store import Store
from training.command_line import add_bundle_flags, needs_extra

with exit_on_error(), needs_extra("train"):
    from model_store.inputs.numbers import DecimalMark
    from training.data import DataOptions
    from training.evaluation.goal_flags import add_goal_flags, goals_from, named, up_to
    from training.evaluation.report.against import against
    from training.evaluation.report.agreement import as_agreement
    from training.evaluation.report.c0_advice import Goals
    from training.evaluation.report.evaluation import Evaluation, evaluate
    from training.evaluation.report.html_page import as_html
    from training.evaluation.report.promise import guarantee
    from training.evaluation.report.row_choice import Trial, prepare
    from training.evaluation.report.text import as_text
    from training.evaluation.terms import Terms, bundle_terms, expert_prices

_LONGEST_CHAIN = 10  # As in a service's policy.


def _chain_length(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _LONGEST_CHAIN):
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {_LONGEST_CHAIN}, not {text}")
    return int(text)


def parser() -> argparse.ArgumentParser:
    summary = "Score a bundle as it is served, and say whether it pays and which c0 to set."
    parser = Parser(prog="python -m training.evaluate", description=summary)
    add = parser.add_argument_group("the bundle").add_argument
    add_bundle_flags(add)
    add = parser.add_argument_group("the data (default: as the bundle was fitted)").add_argument
    add("--data", help="a table, class folders or a built-in set, in place of all of the fit's data")
    for column in ("label", "expert", "expert-name", "image", "text"):
        add(f"--{column}-column", metavar="COLUMN", help="as for deferral fit")
    add("--ignore", nargs="*", action="extend", metavar="COLUMN", help="columns to leave out")
    add(
        "--decimal",
        choices=get_args(DecimalMark),
        metavar="MARK",
        help="the decimal mark, where the table leaves it in doubt",
    )
    add("--experts", metavar="FILE.toml", help="the service's experts file, for asking its url or llm expert")
    add("--max-calls", type=int, metavar="N", help="ask that expert about N rows (default: use cached answers alone)")
    add(
        "--expert", help="whose answers to use: column, model:NAME, specialist:CLASSES:ACCURACY, or a name in --experts"
    )
    add = parser.add_argument_group("the policy").add_argument
    add("--costs", metavar="JSON|FILE|distance", help="what each mistake costs (default: the bundle's; {} makes all 1)")
    add("--combine", action="store_true", help="the final label is the cheapest given the model and the answers")
    add("--max-experts", type=_chain_length, default=1, metavar="N", help="the most answers for one input (default: 1)")
    priced = named(MAX_C0, "a name and its c0, such as senior=0.2")
    add("--expert-c0", type=priced, nargs="+", action="extend", default=[], metavar="NAME=C", help="an expert's own c0")
    questions = parser.add_argument_group("your questions")
    add = questions.add_argument
    add("--c0", type=up_to(MAX_C0), help="the cost of a review, where a wrong answer costs 1 (default: the bundle's)")
    current = questions.add_mutually_exclusive_group().add_argument
    current("--current-threshold", type=up_to(1), metavar="T", help="compare with reviewing whatever scores under T")
    current(
        "--current-band",
        type=up_to(1),
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="for two classes: compare with reviewing when the second class scores from LOW to HIGH",
    )
    add(
        "--deferral-rate",
        type=up_to(1),
        metavar="SHARE",
        help="find the c0 that defers most without passing this share, such as 0.2 or 20%%",
    )
    add("--against", metavar="NAME[@VERSION]", help="compare with another bundle, on the same rows")
    add_goal_flags(parser.add_argument_group("goals to find the cheapest c0 for").add_argument)
    add = parser.add_argument_group("the output").add_argument
    add("--html", type=Path, metavar="PATH", help="the report (default: evaluation-NAME-VERSION.html)")
    add("--json", type=Path, metavar="PATH", help="the figures (default: the report's path, ending in .json)")
    return parser


def _write(path: Path, content: str) -> None:
    try:
        write_private(path, content.encode(errors="replace"))  # A report shows some of the inputs.
    except OSError as error:
        raise DeferralError(f"can't write {path} ({error.strerror})") from error


def _check_ending(flag: str, path: Path, *endings: str) -> Path:
    """So that a slip can't overwrite the data, or one output the other."""
    if path.suffix.lower() not in endings:
        raise DeferralError(f"{flag} must name a file that ends in {endings[0]}, not {path}")
    return path


def _question(flags: argparse.Namespace, bundle: Bundle) -> tuple[Goals, Terms]:
    manifest, band = bundle.manifest, flags.current_band and tuple(flags.current_band)
    if band and len(manifest.classes) != 2:
        raise DeferralError(
            f"--current-band is for two classes, and {bundle.reference} has {len(manifest.classes):,}; use"
            " --current-threshold"
        )
    if band and band[0] > band[1]:
        raise DeferralError(f"--current-band takes the lower score first: {band[1]:g} {band[0]:g}")
    costs = None if flags.costs is None else read_costs(flags.costs)
    terms = bundle_terms(bundle, costs, combine=flags.combine, max_experts=flags.max_experts)
    own = expert_prices(flags.expert_c0, manifest.experts or terms.experts)
    given = own.pop(0, flags.c0) if len(terms.experts) == 1 else flags.c0
    c0 = min(manifest.c0, MAX_C0) if given is None else given
    terms = replace(terms, surcharges={expert: price - c0 for expert, price in own.items()})
    goals = Goals(
        c0,
        flags.current_threshold,
        flags.deferral_rate,
        flags.accuracy,
        c0_given=given is not None or len(own) == len(terms.experts),
        current_band=band,
        costs=None if terms.costs is None else costs or manifest.costs,
        combine=terms.combine,
        max_experts=flags.max_experts,
        expert_c0=terms.own_c0s(c0),
        agreement=flags.agreement,
        recall={goal.of_class: goal.share for goal in goals_from(flags, manifest.classes) if goal.of_class is not None},
        guarantee=flags.guarantee,
    )
    return goals, terms


def run(bundle: Bundle, flags: argparse.Namespace) -> tuple[Evaluation, Trial]:
    store = Store(flags.store)
    other = None if flags.against is None else store.open(flags.against)
    given = {name: value for name in DataOptions.model_fields if (value := vars(flags).get(name)) is not None}
    goals, terms = _question(flags, bundle)
    trial = prepare(bundle, store, given, flags.expert, flags.device, terms)
    evaluation = replace(
        evaluate(trial, goals),
        guarantee=guarantee(trial, goals, store, flags.device) if goals.guarantee else None,
        against=against(trial, other, goals, flags.device) if other else None,
    )
    return as_agreement(evaluation) if trial.dataset.labels_are_answers else evaluation, trial


def main(arguments: Sequence[str] | None = None) -> None:
    flags = parser().parse_args(arguments)
    with exit_on_error():
        bundle = Store(flags.store).open(flags.model)
        default = Path(f"evaluation-{bundle.name}-{bundle.version}.html")
        html = _check_ending("--html", flags.html or default, ".html", ".htm")
        json = _check_ending("--json", flags.json or html.with_suffix(".json"), ".json")
        evaluation, trial = run(bundle, flags)
        print(as_text(evaluation), flush=True)
        _write(json, evaluation.as_json())
        _write(html, as_html(evaluation, trial))
        print(f"\nWrote {html} and {json}.")


if __name__ == "__main__":
    main()
