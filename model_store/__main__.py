"""The `deferral models` command: list, show, promote, rollback and verify."""

import argparse
import logging
import shlex
import sys
from collections.abc import Iterator, Sequence

from model_store.errors import BundleError, exit_on_error
from model_store.flags import Parser
from model_store.manifest import HeldOut
from model_store.rollbacks import Rollback
from model_store.store import Store, default_root, parse_reference


def _references(store: Store, reference: str | None) -> Iterator[tuple[str, int]]:
    """Yields one version, every version of one name, or everything."""
    name, version = parse_reference(reference) if reference else (None, None)
    for each in [name] if name else store.names():
        for number in [version] if version else store.versions(each) or [store.promoted(each)]:
            yield each, number


def _figure(held_out: HeldOut | None) -> str:
    if held_out and held_out.measure == "agreement":
        return f"unknown; agreement {held_out.model_accuracy:.1%}"
    cost = held_out.system_cost.get("deferral") if held_out else None
    return "" if cost is None else f"{cost:.1f}"


def _list(store: Store, reference: str | None) -> None:
    rows = [("BUNDLE", "PROMOTED", "CREATED (UTC)", "CLASSES", "C0", "SYSTEM COST")]
    for name, version in _references(store, reference):
        start = (f"{name}@{version}", "yes" if store.promoted(name) == version else "")
        try:
            manifest = store.open(start[0]).manifest
        except BundleError as error:
            rows.append((*start, "", "", "", str(error)))
            continue
        figures = (str(len(manifest.classes)), f"{manifest.c0:g}", _figure(manifest.held_out))
        rows.append((*start, f"{manifest.created_at:%Y-%m-%d %H:%M}", *figures))
    if len(rows) == 1:
        print(f"There are no bundles in {store.root}.")
        return
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _show(store: Store, reference: str) -> None:
    print(store.open(reference).manifest.model_dump_json(indent=2))


def _promote(store: Store, reference: str) -> None:
    name, version = parse_reference(reference)
    version = version or max(store.versions(name), default=1)
    before = store.rollbacks(name)
    store.promote(name, version)
    print(f"{name}@{version} is promoted.")
    _tell_of_answers(store, name, before)


def _rollback(store: Store, name: str) -> None:
    before = store.rollbacks(name)
    print(f"{name}@{store.roll_back(name)} is promoted again.")
    _tell_of_answers(store, name, before)


def _tell_of_answers(store: Store, name: str, before: list[Rollback]) -> None:
    after = store.rollbacks(name)
    if after and after[-1] not in before:
        print(f"Learning now leaves out {after[-1].answers}. They stay in the ledger.")
        print(f"To undo this: deferral models promote {name}@{after[-1].left} --store {shlex.quote(str(store.root))}")
    elif after != before:
        print("That undoes a rollback, so learning takes its answers again.")
        for each in after:
            print(f"It still leaves out {each.answers}.")


def _verify(store: Store, reference: str | None) -> None:
    references = [f"{name}@{version}" for name, version in _references(store, reference)]
    if not references:
        raise BundleError(f"there are no bundles in {store.root}")
    failed = 0
    for each in references:
        try:
            store.open(each)
            print(f"{each} is whole.")
        except BundleError as error:
            print(error, file=sys.stderr)
            failed += 1
    if failed:
        raise BundleError(f"{failed} of {len(references)} bundles failed")


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="python -m model_store", description="Inspect and promote bundles.")
    store_help = "the store's folder (default: DEFERRAL_STORE, or models)"
    parser.add_argument("--store", default=default_root(), help=store_help)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, run, optional, summary in [
        ("list", _list, True, "list the bundles, with their held-out system cost"),
        ("show", _show, False, "print a bundle's manifest; a bare NAME means the promoted version"),
        ("promote", _promote, False, "serve this version under its name; a bare NAME means the newest"),
        ("rollback", _rollback, False, "undo the last promotion of NAME"),
        ("verify", _verify, True, "check bundles against their checksums"),
    ]:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "reference",
            metavar="NAME" if run is _rollback else "NAME[@VERSION]",
            nargs="?" if optional else None,
            help="the bundles (default: all)" if optional else "the bundle",
        )
        command.add_argument("--store", default=argparse.SUPPRESS, help=store_help)
        command.set_defaults(run=run)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    flags = _parser().parse_args(arguments)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    with exit_on_error():
        flags.run(Store(flags.store), flags.reference)


if __name__ == "__main__":
    main()
