"""The command `deferral fit`: fit a model that knows when to defer, and publish it as a bundle."""

from collections.abc import Sequence

from model_store.errors import exit_on_error
from model_store.flags import Parser
from training.command_line import needs_extra
from training.fitting.request import FitRequest


def parser() -> Parser:
    summary = "Fit a model that knows when to defer, and publish it as a bundle."
    parser = Parser(prog="python -m training.fit", description=summary)
    parser.add_config(FitRequest)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = vars(parser().parse_args(arguments))
    with exit_on_error():
        with needs_extra("train"):
            # The imports are in order of their time, so that a mistake is refused as soon as it can be.
            request = FitRequest.from_flags(flags)
            from training.data.sources import require_sources

            if request.data and not request.input:
                require_sources(request.data)
            from training.fitting.run import fit_and_publish

        fit_and_publish(request)


if __name__ == "__main__":
    main()
