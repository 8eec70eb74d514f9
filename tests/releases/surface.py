"""The public surface as lists of facts, so that a later version can be checked to keep each one."""

import argparse
import inspect
import runpy
import warnings
from unittest.mock import patch

import deferral
import deferral_client
from service.settings import Settings

COMMANDS = (
    "deferral",
    "deferral.adopt",
    "deferral.demo",
    "deferral.learn",
    "deferral.proxy",
    "deferral.score",
    "model_store",
    "service",
    "service.export",
    "service.keys",
    "service.move",
    "training.evaluate",
    "training.fit",
    "training.replay",
    "training.reproduce",
)
_PROSE = {"description", "example", "examples", "summary", "tags", "title"}


def flag_facts():
    facts = [fact for command in COMMANDS for fact in _parser_facts(command, _parser_of(command))]
    return sorted(facts + [f"service {name} = {field.default}" for name, field in Settings.model_fields.items()])


def python_facts():
    """What the two packages give: names, attributes and parameters. Flags cover those that pass as **options."""
    for package in (deferral, deferral_client):
        for name in package.__all__:
            yield from _object_facts(f"{package.__name__}.{name}", getattr(package, name))


def _object_facts(name, thing):
    yield name
    if inspect.isfunction(thing):
        for position, each in enumerate(inspect.signature(thing).parameters.values()):
            # In the words that `breaks` knows a new demand by.
            at = f"{name} parameters {each.name}"
            yield at
            if each.kind <= each.POSITIONAL_OR_KEYWORD:
                yield f"{at} may come at {position}"
            if each.default is not each.empty:
                yield f"{at} = {each.default!r}"
            elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                yield f"{at} required = True"
    elif inspect.isclass(thing):
        yield from (f"{name} is a {base.__name__}" for base in thing.__mro__[1:-1])
        yield from (f"{name}[{position}] is {field}" for position, field in enumerate(getattr(thing, "_fields", ())))
        for member in {*vars(thing), *inspect.get_annotations(thing)}:
            # Users construct only the clients.
            if not member.startswith("_") or (member == "__init__" and name.endswith("Client")):
                yield from _object_facts(f"{name}.{member}", vars(thing).get(member))


def api_facts(document):
    def walk(node, at, names=False):
        if isinstance(node, list):
            for each in node:  # Order means nothing here, and a parameter is known by its name.
                yield from walk(each, f"{at} {each['name']}" if isinstance(each, dict) and "in" in each else at)
        elif not isinstance(node, dict):
            yield f"{at} = {node}"
        elif "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            yield from walk(document["components"]["schemas"][name], at)
        else:
            yield at
            for key, value in node.items():
                if names or key not in _PROSE:
                    yield from walk(value, f"{at} {key}", names=key == "properties" and not names)

    return {fact for path, item in document["paths"].items() for fact in walk(item, path)}


def breaks(before, now):
    """What was there and is gone, and what callers must now give that they didn't have to."""
    before, now = set(before), set(now)
    subjects = {fact.partition(" required = ")[0] for fact in before}

    def is_a_new_demand(fact):
        subject, found, value = fact.partition(" required = ")
        owner = subject.partition(" parameters ")[0].partition(" --")[0]
        return found and value != "False" and " responses " not in fact and bool({subject, owner} & subjects)

    return sorted(before - now) + sorted(filter(is_a_new_demand, now - before))


class _Parsing(BaseException):
    pass


def _parser_of(command):
    def stop(parser, *_):
        raise _Parsing(parser)

    try:
        with (
            patch.multiple(argparse.ArgumentParser, parse_args=stop, parse_known_args=stop),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),  # Another test may have imported it.
        ):
            runpy.run_module(command, run_name="__main__")
    except _Parsing as caught:
        return caught.args[0]


def _parser_facts(command, parser):
    yield command
    for position, action in enumerate(parser._get_positional_actions()):
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from _parser_facts(f"{command} {name}", subparser)
        else:
            yield from _action_facts(f"{command} --#{position}", action)
    for action in parser._get_optional_actions():
        for flag in {*action.option_strings} - {"-h", "--help"}:
            yield from _action_facts(f"{command} {flag}", action)


def _action_facts(name, action):
    yield f"{name} takes {1 if action.nargs is None else action.nargs}"
    if action.nargs == "+":
        yield f"{name} takes 1"
    yield from (f"{name} may be {choice}" for choice in action.choices or ())
    if action.required:
        yield f"{name} required = True"
