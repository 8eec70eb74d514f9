"""What the commands beside the server share: finding a service's database."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from model_store.errors import DeferralError
from service.ledger import Ledger
from service.ledger.schema import prepare
from service.settings import DatabaseSettings


def add_database_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="the service's model (default: DEFERRAL_MODEL, or default)")
    parser.add_argument("--database", help="its URL (default: DEFERRAL_DATABASE, or sqlite:///deferral-NAME.db)")


def require_database(url: str, advice: str = "") -> None:
    """SQLite would make an empty one out of a misspelt name."""
    file = url.removeprefix("sqlite:///")
    if file != url and not Path(file).exists():
        raise DeferralError(f"there is no database {file}{advice}")


@contextmanager
def open_ledger(arguments: argparse.Namespace, *, create: bool = False) -> Iterator[Ledger]:
    given = {name: value for name in ("model", "database") if (value := getattr(arguments, name)) is not None}
    url = DatabaseSettings(**given).database_url
    if not create:
        require_database(url, "; give the service's --model or --database")
    with closing(Ledger(url)) as ledger:
        prepare(ledger)
        yield ledger
