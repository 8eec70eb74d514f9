"""The command `python -m service.keys create|limit|list|revoke`."""

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any, get_args

from model_store.errors import DeferralError, exit_on_error
from model_store.flags import Parser
from model_store.rule import MAX_C0
from model_store.spelling import same, tidy
from service.api.callers import Role, create_key
from service.ledger import Transaction, keys, policies, totals
from service.ledger.caps import QuotaUsage
from service.ledger.keys import Quota
from service.ledger.schema import open_ledger, served_model
from service.policy.policy import Period
from service.scheduling.clock import to_datetime
from service.settings import DatabaseSettings

_MAX_NAME = 200
_MIB = 2**20
_MOST = 10**9
_PREDICTING = ("client", "admin")


def _create(transaction: Transaction, arguments: argparse.Namespace) -> str:
    name = arguments.name.strip()
    if not (name and name.isprintable() and len(name) <= _MAX_NAME):
        raise DeferralError(f"a key's name must be 1 to {_MAX_NAME} printable characters")
    if arguments.expert is not None and not (arguments.role == "reviewer" and arguments.expert.strip()):
        raise DeferralError("--expert names a team, and goes with --role reviewer")
    if limits := _given_limits(arguments):
        if arguments.role not in _PREDICTING:
            raise DeferralError("limits are for keys that send inputs: those of the role client or admin")
        keys.set_quota(transaction, name, _quota_of(transaction, name)._replace(**limits))
    first = "This is the first key: from now on, every route but the probes needs one. " * (not keys.every(transaction))
    if served_model(transaction) is None:
        first = "No service has used this database yet. If one is running, it has another and stays as it was. "
    elif arguments.expert:
        _warn_of_unknown_team(transaction, arguments.expert)
    print(f"{first}Keep this key now, since only its hash is stored.", file=sys.stderr)
    return create_key(transaction, name, arguments.role, arguments.expert and tidy(arguments.expert))


def _warn_of_unknown_team(transaction: Transaction, team: str) -> None:
    """Only warns, since a key may be made before its team is added, and a team with no file is known by its cases."""
    known = sorted({*policies.last_file_values(transaction), *totals.by_expert(transaction)})
    if not any(same(team, name) for name in known):
        others = f", only of {', '.join(known)}" if known else ""
        print(f"Check the team's name: this database has no record of {team!r}{others}.", file=sys.stderr)
        print("The key gets no cases unless the service has that team.", file=sys.stderr)


def _limit(transaction: Transaction, arguments: argparse.Namespace) -> str:
    name = arguments.name.strip()
    if not any(key.name == name and key.role in _PREDICTING for key in keys.every(transaction)):
        raise DeferralError(f"no key of the role client or admin has the name {name!r}")
    quota = _quota_of(transaction, name)
    if limits := _given_limits(arguments):
        keys.set_quota(transaction, name, quota := quota._replace(**limits))
    return _describe_quota(transaction, name, quota)


def _quota_of(transaction: Transaction, name: str) -> Quota:
    return keys.quotas_by_client(transaction).get(name, Quota())


def _given_limits(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the fields of `Quota` that the flags set or lift."""
    flags = arguments.inputs_per_minute, arguments.min_c0, arguments.max_consultations, arguments.max_stored_mib
    return {name: value for fields in filter(None, flags) for name, value in fields.items()}


def _describe_quota(transaction: Transaction, name: str, quota: Quota) -> str:
    used, limits = QuotaUsage(transaction, name, quota), []
    if quota.inputs_per_minute is not None:
        limits.append(f"{quota.inputs_per_minute:,} inputs a minute")
    if quota.min_c0 is not None:
        limits.append(f"c0 of {quota.min_c0} or more")
    if quota.max_consultations is not None:
        limits.append(f"{used.consultations:,} of {quota.max_consultations:,} consultations used this {quota.per}")
    if quota.max_stored_bytes is not None:
        limits.append(f"{used.stored_bytes / _MIB:,.1f} of {quota.max_stored_bytes / _MIB:,.1f} MiB of inputs stored")
    return f"{name}: {'; '.join(limits) or 'no limits'}"


def _list(transaction: Transaction, _arguments: argparse.Namespace) -> str:
    lines = [
        f"{key.id}  {key.role:<8}  {to_datetime(key.created_at):%Y-%m-%d}  "
        f"{'revoked' if key.revoked_at else 'active':<7}  {key.name}{f' (team {key.expert})' if key.expert else ''}"
        for key in keys.every(transaction)
    ]
    if limited := sorted(keys.quotas_by_client(transaction).items()):
        lines += ["", "Limits:", *(_describe_quota(transaction, name, quota) for name, quota in limited)]
    return "\n".join(lines) or "There are no keys, so the service is open."


def _revoke(transaction: Transaction, arguments: argparse.Namespace) -> str:
    if not (count := keys.revoke(transaction, arguments.key)):
        raise DeferralError(f"no active key has the name or id {arguments.key!r}")
    return f"Revoked {count} key{'s' * (count > 1)}."


def _number(text: str, kind: Callable[[str], float], least: float, most: float) -> float | None:
    if text.lower() == "none":
        return None
    try:
        number = kind(text)
    except ValueError:
        number = math.nan
    if not least <= number <= most:
        raise argparse.ArgumentTypeError(
            f"must be a {'whole ' * (kind is int)}number from {least} to {most:,}, or none"
        )
    return number


def _rate(text: str) -> dict[str, object]:
    return {"inputs_per_minute": _number(text, int, 1, _MOST)}


def _lowest_c0(text: str) -> dict[str, object]:
    return {"min_c0": _number(text, float, 0, MAX_C0)}


def _consultations(text: str) -> dict[str, object]:
    count, _, per = text.lower().partition("/")
    if (most := _number(count, int, 0, _MOST)) is not None and per not in get_args(Period):
        raise argparse.ArgumentTypeError("must be a count for each hour, day or month, such as 500/day; or none")
    return {"max_consultations": most, "per": None if most is None else per}


def _storage(text: str) -> dict[str, object]:
    most = _number(text, float, 0, _MOST)
    return {"max_stored_bytes": None if most is None else round(most * _MIB)}


def _add_limits(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("limits", "They hold for all keys of this name together. `none` lifts one.")
    for flag, read, metavar, meaning in [
        ("--inputs-per-minute", _rate, "N", "inputs beyond this rate get 429"),
        ("--min-c0", _lowest_c0, "C0", "a request that sets a lower c0 gets 403"),
        (
            "--max-consultations",
            _consultations,
            "N/PERIOD",
            "a cap on consultations, such as 500/day; past it the model answers",
        ),
        (
            "--max-stored-mib",
            _storage,
            "MIB",
            "a cap on stored inputs; past it the model answers instead of a reviewer",
        ),
    ]:
        group.add_argument(flag, type=read, metavar=metavar, help=meaning)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="python -m service.keys", description="Manage a service's API keys.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    create = commands.add_parser("create", help="make a key, and print it once")
    create.add_argument("name", help="the person or program that holds it")
    create.add_argument("--role", required=True, choices=get_args(Role), help="which routes the key may call")
    create.add_argument("--expert", metavar="TEAM", help="for a reviewer: the only queue that they may take cases from")
    limit = commands.add_parser("limit", help="show or change what the keys of a name may use")
    limit.add_argument("name", help="the name on the keys")
    for command in (create, limit):
        _add_limits(command)
    listing = commands.add_parser("list", help="list the keys, without their secrets")
    revoke = commands.add_parser("revoke", help="end one key by its id, or all that have a name")
    revoke.add_argument("key", metavar="NAME|ID", help="the name on the keys, or one key's id")
    for command, run in [(create, _create), (limit, _limit), (listing, _list), (revoke, _revoke)]:
        DatabaseSettings.add_flags(command)
        command.set_defaults(run=run)
    return parser


if __name__ == "__main__":
    arguments = _parser().parse_args()
    with (
        exit_on_error(),
        open_ledger(DatabaseSettings.from_flags(arguments).database_url, create=arguments.run is _create) as ledger,
    ):
        with ledger.write(alone=True) as transaction:
            output = arguments.run(transaction, arguments)
        print(f"Database: {ledger.name}", file=sys.stderr)
        print(output)
