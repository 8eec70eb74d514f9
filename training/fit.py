"""The command `deferral fit`: fit a model that knows when to defer, and publish it as a bundle."""

from collections.abc import Sequence

from model_store.errors import exit_on_error
from model_store.flags import Parser
from training.command_line import needs_extra

with exit_on_error(), needs_extra("train"):
    from training.fitting.run import FitRequest, fit_and_publish


def parser() -> Parser:
    summary = "Fit a model that knows when to defer, and publish it as a bundle."
    parser = Parser(prog="python -m training.fit", description=summary)
    parser.add_config(FitRequest)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = vars(parser().parse_args(arguments))
    with exit_on_error():
        fit_and_publish(FitRequest.from_flags(flags))


if __name__ == "__main__":
    main()
