"""python -m service.keys create|list|revoke"""

import argparse
import sys
from typing import get_args

from model_store.errors import DeferralError, exit_on_error
from service.callers import Role, create_key
from service.clock import to_datetime
from service.command import add_database_flags, open_ledger
from service.ledger import Transaction, keys
from service.ledger.schema import served_model

_MAX_NAME = 200


def _create(transaction: Transaction, arguments: argparse.Namespace) -> str:
    name = arguments.name.strip()
    if not (name and name.isprintable() and len(name) <= _MAX_NAME):
        raise DeferralError(f"a key's name must be 1 to {_MAX_NAME} printable characters")
    first = "This is the first key: from now on, every route but the probes needs one. " * (not keys.every(transaction))
    if served_model(transaction) is None:
        first = "No service has used this database yet. If one is running, it has another and stays as it was. "
    print(f"{first}Keep this key now, since only its hash is stored.", file=sys.stderr)
    return create_key(transaction, name, arguments.role)


def _list(transaction: Transaction, _arguments: argparse.Namespace) -> str:
    lines = [
        f"{key.id}  {key.role:<8}  {to_datetime(key.created_at):%Y-%m-%d}  "
        f"{'revoked' if key.revoked_at else 'active':<7}  {key.name}"
        for key in keys.every(transaction)
    ]
    return "\n".join(lines) or "There are no keys, so the service is open."


def _revoke(transaction: Transaction, arguments: argparse.Namespace) -> str:
    if not (count := keys.revoke(transaction, arguments.key)):
        raise DeferralError(f"no active key has the name or id {arguments.key!r}")
    return f"Revoked {count} key{'s' * (count > 1)}."


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m service.keys", description="Manage a service's API keys.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    create = commands.add_parser("create", help="make a key, and print it once")
    create.add_argument("name", help="the person or program that holds it")
    create.add_argument("--role", required=True, choices=get_args(Role))
    listing = commands.add_parser("list", help="list the keys, without their secrets")
    revoke = commands.add_parser("revoke", help="end one key by its id, or all that have a name")
    revoke.add_argument("key", metavar="NAME|ID")
    for command, run in [(create, _create), (listing, _list), (revoke, _revoke)]:
        add_database_flags(command)
        command.set_defaults(run=run)
    return parser


if __name__ == "__main__":
    arguments = _parser().parse_args()
    with exit_on_error(), open_ledger(arguments, create=arguments.run is _create) as ledger:
        with ledger.write() as transaction:
            output = arguments.run(transaction, arguments)
        print(f"Database: {ledger.name}", file=sys.stderr)
        print(output)
