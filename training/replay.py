"""The `deferral replay` command, which sends held-out rows to a running service and scores its decisions."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import httpx

from model_store.errors import exit_on_error
from model_store.flags import Parser
from training.command_line import needs_extra
from training.options.data import SPLITS

_COLUMNS = ("label_column", "expert_column", "expert_name_column", "image_column", "text_column")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number, 1 or more")
    return int(text)


def _url(text: str) -> httpx.URL:
    try:
        return httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _parser() -> argparse.ArgumentParser:
    summary = "Send held-out rows to a running service, and score its decisions. DEFERRAL_KEY gives an API key."
    parser = Parser(prog="python -m training.replay", description=summary)
    add = parser.add_argument
    add("--url", type=_url, default="http://127.0.0.1:8000", help="the service (default: %(default)s)")
    add("--data", help="the data, as for deferral fit (default: what the served bundle was fitted on)")
    for column in _COLUMNS:
        add(
            f"--{column.replace('_', '-')}",
            nargs=1 if column == "text_column" else None,  # A fit's takes several.
            metavar="NAME",
            help="as for deferral fit (default: as the served bundle was fitted)",
        )
    add("--split", choices=SPLITS, default="test", help="which rows to send (default: %(default)s)")
    add("--limit", type=_count, metavar="N", help="send at most N rows, spread evenly over the split")
    add("--concurrency", type=_count, default=8, metavar="N", help="requests at a time (default: %(default)s)")
    add(
        "--answer", action="store_true", help="answer the cases that this replay queues, with the data's expert answers"
    )
    add("--truth", action="store_true", help="tell the service each row's true label, for its realised figures")
    add("--save-sample", type=Path, metavar="PATH", help="write the input with the highest gain to PATH")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    with exit_on_error():
        with needs_extra("train"):
            from training.replaying import replay

        replay(flags)


if __name__ == "__main__":
    main()
