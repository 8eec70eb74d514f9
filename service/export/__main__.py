"""The command `python -m service.export ledger|consultations|cases`."""

import argparse
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser
from service.export.accounts import export_consultations, export_ledger
from service.export.cases import export_cases
from service.ledger.schema import open_ledger
from service.ledger.totals import ALL_TIME, Window
from service.scheduling.clock import MINUTE, from_datetime
from service.settings import DatabaseSettings


def _minute(text: str) -> int:
    """Reads a time, and goes back to the start of its minute, as /stats does, so that the two agree."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be like 2026-01-31 or 2026-01-31T09:30+01:00, not {text!r}") from None
    return max(0, from_datetime(moment.replace(tzinfo=moment.tzinfo or UTC)) // MINUTE * MINUTE)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="python -m service.export", description="Write a service's ledger as CSV.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, run, purpose in [
        ("ledger", export_ledger, "every decision and its charge, for accounts"),
        ("consultations", export_consultations, "every consultation and its charge, for a bill by expert"),
        ("cases", export_cases, "the reviewed cases, for deferral fit --data"),
    ]:
        command = commands.add_parser(name, help=purpose, description=f"Write {purpose}.")
        add = command.add_argument
        add("out", type=Path, metavar="OUT.csv", help="the file to write")
        add(
            "--since",
            type=_minute,
            default=ALL_TIME.since,
            metavar="TIME",
            help="the first date or time to include; UTC unless it gives a zone",
        )
        add("--until", type=_minute, default=ALL_TIME.until, metavar="TIME", help="the first date or time to leave out")
        DatabaseSettings.add_flags(command)
        command.set_defaults(run=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    with exit_on_error():
        # So that a slip can't overwrite the database.
        if flags.out.suffix.lower() != ".csv":
            raise DeferralError(f"name a file that ends in .csv, not {flags.out}")
        if flags.since >= flags.until:
            raise DeferralError("--since must be at least a minute before --until")
        with open_ledger(DatabaseSettings.from_flags(flags).database_url) as ledger, ledger.read() as transaction:
            print(*flags.run(transaction, Window(flags.since, flags.until), flags.out), sep="\n")


if __name__ == "__main__":
    main()
