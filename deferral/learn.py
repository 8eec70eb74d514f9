"""deferral learn: export a service's cases, refit, and promote the result if it is better, and certified if asked."""

import argparse
from collections.abc import Sequence

from model_store.errors import exit_on_error
from model_store.files import draft_folder
from model_store.flags import Parser
from model_store.store import default_root
from service.settings import DatabaseSettings
from training.command_line import GoalOptions, needs_extra


def _parser() -> argparse.ArgumentParser:
    summary = "Refit on a service's cases, and promote the result if it does better on cases that neither has seen."
    parser = Parser(prog="deferral learn", description=summary)
    DatabaseSettings.add_flags(parser)
    add = parser.add_argument
    add("--store", default=default_root(), help="the store's folder (default: DEFERRAL_STORE, or models)")
    add("--min-new", type=int, default=100, metavar="N", help="do nothing with fewer new cases (default: 100)")
    add(
        "--device",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="where the model runs; auto uses CUDA if it can (default: auto)",
    )
    goals = "With a goal, a refit is promoted only if it is certified to meet it, by default at 0.95."
    parser.add_config(GoalOptions, parser.add_argument_group("goals", goals))
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)  # Answers --help before the slow imports.
    with exit_on_error(), needs_extra("train"):
        from deferral.learning.command import learn_from_ledger

    with exit_on_error(), draft_folder() as folder:
        learn_from_ledger(flags, folder / "cases.csv")


if __name__ == "__main__":
    main()
