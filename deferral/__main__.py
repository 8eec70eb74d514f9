"""The `deferral` command, which runs the module of each of its subcommands."""

import argparse
import runpy
import sys
from importlib import metadata

from model_store.flags import Parser

# A command's module is imported only when it is run, so serving needs nothing from the train extra.
COMMANDS = {
    "demo": ("deferral.demo", "see it at work on digits, with a filled console and no data of your own"),
    "fit": ("training.fit", "fit a model that knows when to defer, and publish it as a bundle"),
    "evaluate": ("training.evaluate", "say whether a bundle pays, and which c0 to set"),
    "score": ("deferral.score", "decide on every row of a file, with no server"),
    "serve": ("service", "serve a bundle over HTTP, with a console and a page for reviewers"),
    "proxy": ("deferral.proxy", "stand between an app and its LLM, learn its answers, and call it less"),
    "adopt": ("deferral.adopt", "make a prompt that a proxy has relayed its task"),
    "learn": ("deferral.learn", "refit on what the expert has answered, and promote the result if it is better"),
    "models": ("model_store", "inspect and promote bundles"),
    "keys": ("service.keys", "manage a service's API keys"),
    "export": ("service.export", "write a service's ledger, cases or consultations as CSV"),
    "replay": ("training.replay", "send held-out rows to a running service, and score its decisions"),
    "move": ("service.move", "copy a service's database, as from SQLite to PostgreSQL"),
    "reproduce": ("training.reproduce", "run the papers' experiments"),
}
_SUMMARY = "A classifier that answers what it can, and asks an expert when that is worth the price."
_START = """\
to start, with a table that has the columns label and expert:
  deferral fit --data reviews.csv
  deferral evaluate
  deferral score new.csv -o decisions.csv

`deferral COMMAND --help` lists a command's flags."""


def main() -> None:
    parser = Parser(
        prog="deferral", description=_SUMMARY, epilog=_START, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    release = f"deferral {metadata.version('deferral-service')}"
    parser.add_argument("--version", action="version", version=release, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND", dest="command")
    for name, (_, purpose) in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    name = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    del sys.argv[1]
    Parser.called_as = f"deferral {name}"
    runpy.run_module(COMMANDS[name][0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
