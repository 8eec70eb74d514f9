"""Writes docs/reference/commands.md from the commands' parsers: python -m tests.docs.commands"""

import argparse
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from deferral.__main__ import COMMANDS
from service.settings import Settings
from tests.releases.surface import _parser_of

PAGE = Path(__file__).parents[2] / "docs/reference/commands.md"

# The extra that a command needs, and the page that says more about it.
_ABOUT = {
    "demo": ("train", "[Run the demo](../how-to/run-the-demo.md)"),
    "fit": ("train", "[Training](training.md) and [Training data](data.md)"),
    "evaluate": ("train", "[Evaluating a bundle](evaluation.md)"),
    "score": ("score", "[Scoring a file](scoring.md)"),
    "serve": (None, "[The service](service.md) and [The review queue](review.md)"),
    "proxy": ("train", "[The proxy](proxy.md)"),
    "adopt": ("train", "[The proxy](proxy.md#a-changed-prompt)"),
    "learn": ("train", "[Exports and retraining](retraining.md#one-round-of-deferral-learn)"),
    "models": (None, "[The model store](service.md#the-model-store)"),
    "keys": (None, "[Access](access.md)"),
    "export": (None, "[Exports and retraining](retraining.md)"),
    "replay": ("train", "[Replaying rows through a service](evaluation.md#replaying-rows-through-a-service)"),
    "move": (None, "[Set up and back up the database](../how-to/run-the-database.md)"),
    "reproduce": ("train", "[Results](../explanation/results.md)"),
}
_OPENING = """\
<!-- Generated from the parsers. To change it, edit their help texts and run: python -m tests.docs.commands -->

# Commands

This page lists every `deferral` command and flag. `deferral COMMAND --help` prints the same for one command, and
`deferral --version` prints the release.

Some commands need an extra, which you install from Deferral's folder, as in `pip install '.[train]'`. The `train` extra
includes all that `score` needs. Each command also runs as a Python module, with the same flags.
"""
_REPEATS = """\
A flag that is given twice with different values is refused, unless it is marked "Repeatable".
"""


def page():
    rows = [
        (f"[`{name}`](#deferral-{name})", _sentence(purpose), _ABOUT[name][0] or "", f"`{module}`")
        for name, (module, purpose) in COMMANDS.items()
    ]
    index = _table(("Command", "What it does", "Extra", "`python -m …`"), rows)
    sections = [part for name in COMMANDS for part in _command(name)]
    return "\n\n".join(part.strip() for part in [_OPENING, index, _REPEATS, *sections]) + "\n"


def _command(name):
    parser = _parser_of(COMMANDS[name][0])
    yield f"## deferral {name}"
    yield f"{_marked(parser.description)} See {_ABOUT[name][1]}."
    if name == "serve":
        yield _settings()
    else:
        yield from _arguments(f"deferral {name}", parser)


def _arguments(command, parser):
    positionals = parser._get_positional_actions()
    subcommands = [each for each in positionals if isinstance(each, argparse._SubParsersAction)]
    needed = [each for each in parser._actions if each in positionals or each.required]
    if needed and not subcommands:
        yield f"```sh\n{' '.join([command, *(_usage(each).split(', ')[-1] for each in needed)])}\n```"
    ungrouped = [each for group in parser._action_groups[:2] for each in group._group_actions]
    groups = [(None, None, ungrouped)]
    groups += [(group.title, group.description, group._group_actions) for group in parser._action_groups[2:]]
    for title, description, actions in groups:
        listed = [each for each in actions if each not in subcommands and each.dest != "help"]
        if title:
            yield f"**{_sentence(title)}** {_marked(description or '')}"
        if listed:
            yield _table(("Argument", "Meaning"), [(f"`{_usage(each)}`", _meaning(each)) for each in listed])
    for action in subcommands:
        for choice in action._choices_actions:
            yield f"### {command} {choice.dest}"
            yield _sentence(choice.help)
            yield from _arguments(f"{command} {choice.dest}", action.choices[choice.dest])


def _usage(action):
    value = action.metavar or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value
    value = {0: "", "?": f"[{value}]", "+": f"{value} …", "*": f"[{value} …]"}.get(action.nargs, value)
    return f"{', '.join(action.option_strings)} {value}".strip()


def _meaning(action):
    if not action.help:
        raise ValueError(f"{_usage(action)} has no help")
    parts = [_sentence(action.help % {"default": action.default})]
    if action.choices and (len(action.choices) < 5 or not all(str(each) in action.help for each in action.choices)):
        parts.append(_one_of(action.choices))
    # The limits of a key are gathered in one list, but each still keeps only its last value.
    if isinstance(action, argparse._AppendAction) and action.dest != "limits":
        parts.append("Repeatable.")
    return " ".join(parts)


def _settings():
    """From the fields, since pydantic-settings words their parser's help differently in each of its versions."""
    rows = []
    for name, field in Settings.model_fields.items():
        meaning = _sentence(field.description)
        if get_origin(field.annotation) is Literal:
            meaning += f" {_one_of(get_args(field.annotation))}"
        default = "" if field.default is None else "off" if field.default is False else f"`{field.default}`"
        rows.append((f"`--{name.replace('_', '-')}`", f"`DEFERRAL_{name.upper()}`", default, meaning))
    return _table(("Flag", "Variable", "Default", "Meaning"), rows)


def _one_of(choices):
    return f"One of {', '.join(f'`{each}`' for each in choices)}."


def _sentence(text):
    # A text may open with a value, whose case must stay.
    literal = re.match(r"(auto|none|cpu|liu|sqlite|deferral)\b", text) and text != "deferral"
    return _marked(text if literal else text[0].upper() + text[1:]).removesuffix(".") + "."


def _marked(text):
    """Flags and variables as code, so that Markdown leaves them alone."""
    return re.sub(r"--[a-z][\w-]*|DEFERRAL_[A-Z_*]+|\{.*\}|\bwhsec_", r"`\g<0>`", text)


def _table(header, rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, *rows]]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


if __name__ == "__main__":
    PAGE.write_text(page())
