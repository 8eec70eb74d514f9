"""The command `python -m service.move SOURCE TARGET`."""

import argparse
from contextlib import closing

from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser
from service.ledger import Ledger
from service.ledger.schema import copy_whole, require_database


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="python -m service.move",
        description="Copy a stopped service's SQLite database into an empty PostgreSQL one: all of it, or nothing.",
    )
    parser.add_argument("source", help="the database to copy, as sqlite:///FILE")
    parser.add_argument("target", help="the empty database, as postgresql://USER@HOST/DATABASE")
    return parser


def _move(source_url: str, target_url: str) -> None:
    if not (source_url.startswith("sqlite:///") and target_url.startswith("postgres")):
        raise DeferralError("give the source as sqlite:///FILE, and then the target as postgresql://USER@HOST/DATABASE")
    require_database(source_url)
    with closing(Ledger(source_url)) as source, closing(Ledger(target_url)) as target:
        for table, rows in copy_whole(source, target).items():
            print(f"{rows:>12,} {table}")
        print(f"Start the service on {target.name}. The file stays, and can go once you have a backup.")


if __name__ == "__main__":
    arguments = _parser().parse_args()
    with exit_on_error():
        _move(arguments.source, arguments.target)
