"""Every command's parser, and the flags that it generates from the fields of a typed config.

A field with a description is a flag, and the description is its help. Its type says how many values the flag takes,
and which. Pydantic converts and checks them, so the Python API, which gives the same fields, gets the same errors.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError
from pydantic.fields import FieldInfo

from model_store.errors import DeferralError

_Config = TypeVar("_Config", bound=BaseModel)


def flag(
    default: Any,
    help_text: str,
    metavar: str | tuple[str, ...] | None = None,
    *,
    section: str | None = None,
    choices: Iterable[str] | None = None,
    nargs: str | None = None,
    repeats: bool = False,
    **field: Any,
) -> Any:
    """Returns a pydantic field that is also a flag. `field` has Field's own arguments, such as `ge`.

    A `section` is the part of the help for this flag and those after it. A flag that `repeats` adds up its values.
    `choices` and `nargs` are for what the field's type can't say.
    """
    shown: dict[str, Any] = {"metavar": metavar, "choices": choices and list(choices), "nargs": nargs}
    shown |= {"section": section, "repeats": repeats}
    return Field(default, description=help_text, json_schema_extra=shown, **field)


def flag_fields(config: type[BaseModel]) -> Iterator[tuple[str, FieldInfo]]:
    """Yields the fields that are flags. A config within this one gives its own in its place."""
    for name, field in config.model_fields.items():
        kind = _bare_type(field.annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from flag_fields(kind)
        elif field.description:
            yield field.alias or name, field


def validated(config: type[_Config], values: Mapping[str, Any]) -> _Config:
    """Builds a config, and refuses each bad value under its flag's name.

    A config that may hold secrets sets pydantic's `hide_input_in_errors`, which keeps values out of the message.
    """
    try:
        return config(**values)
    except ValidationError as error:
        causes: dict[str, str] = {}
        for problem in error.errors():
            path = [part for part in problem["loc"] if isinstance(part, str)]
            name = next((part for part in reversed(path) if part in dict(flag_fields(config))), path[0])
            value = "" if config.model_config.get("hide_input_in_errors") else f" {problem['input']}"
            cause = problem["msg"].removeprefix("Value error, ")
            causes.setdefault(name, f"{flag_name(name)}{value}: {cause[0].lower()}{cause[1:]}")
        raise DeferralError("; ".join(causes.values())) from None


def keywords_as_flags(config: type[BaseModel], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Returns Python keywords as the parser would give them, so that a class may be a number and a file a Path.

    None stands for a flag that isn't given. A flag of several values takes any collection, or a lone value, and a
    mapping gives it NAME=VALUE for each item.
    """
    fields, flags = dict(flag_fields(config)), {}
    for name, value in keywords.items():
        if name not in fields:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(fields)}")
        if value is not None and (given := _flag_value(name, fields[name], value)) is not None:
            flags[name] = given
    return flags


def _flag_value(name: str, field: FieldInfo, value: Any) -> object:
    """Returns a keyword's value, or None for an empty list. It refuses what the parser would, in the same words."""
    kind, settings = _bare_type(field.annotation), _argument_settings(field)
    if count := settings.get("nargs"):
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        values = list(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else [str(value)]
        if isinstance(count, int) and len(values) != count:
            raise DeferralError(f"argument {flag_name(name)}: expected {count} arguments")
        return values if values or count == "*" else None
    if choices := {str(each): each for each in settings.get("choices", ())}:
        if str(value) not in choices:
            known = ", ".join(map(repr, choices.values()))
            raise DeferralError(f"argument {flag_name(name)}: invalid choice: {str(value)!r} (choose from {known})")
        return choices[str(value)]
    if kind is bool:
        return bool(value)
    return str(value) if kind in (str, int, float) else value


def flag_name(field: str) -> str:
    return f"--{field.replace('_', '-')}"


class Parser(argparse.ArgumentParser):
    """Refuses a flag whose value would replace an earlier one. Flags that add up, such as --data, may repeat."""

    called_as: ClassVar[str | None] = None  # So that a usage line repeats the command that was typed.

    def __init__(self, *, given: dict[str, object] | None = None, **settings: Any) -> None:
        if self.called_as and given is None:
            settings["prog"] = self.called_as
        super().__init__(**settings)
        self._is_subcommand, self._given = given is not None, {} if given is None else given
        for name in (None, "store"):
            self.register("action", name, _Store)
        self.register("action", argparse.BooleanOptionalAction, _Switch)

    def add_config(
        self, config: type[BaseModel], first_section: argparse._ArgumentGroup | None = None, only: Sequence[str] = ()
    ) -> None:
        """Adds a config's flags. One that isn't given stays out of the namespace, so the config holds the defaults.

        `first_section` takes the place of the one that the config starts with, if any.
        `only` chooses some of the flags, in order.
        """
        section, groups = first_section or self, cache(self.add_argument_group)
        fields = dict(flag_fields(config))
        for index, name in enumerate(only or fields):
            field = fields[name]
            if (title := _declared(field).get("section")) and (index or not first_section):
                section = groups(title)
            settings = _argument_settings(field)
            section.add_argument(flag_name(name), default=argparse.SUPPRESS, help=_help(field), **settings)

    def add_subparsers(self, **settings: Any) -> Any:
        # A flag may come both before and after the subcommand.
        settings.setdefault("parser_class", partial(Parser, given=self._given))
        return super().add_subparsers(**settings)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self._is_subcommand:
            self._given.clear()
        return super().parse_known_args(args, namespace)

    def give_once(self, action: argparse.Action, name: str, value: object) -> None:
        """Notes a setting's value, and refuses it if the command line has already given another."""
        if name in self._given and self._given[name] != value:
            # Values stay out of the message, since some are secrets.
            advice = "put all its values after one flag" if action.nargs in ("+", "*") else "keep one"
            raise argparse.ArgumentError(action, f"is given more than once, with different values; {advice}")
        self._given[name] = value


def _bare_type(annotation: Any) -> Any:
    """Returns a type without its constraints, and without None as an alternative."""
    if get_origin(annotation) is Annotated:
        return _bare_type(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        first, *others = (each for each in get_args(annotation) if each is not NoneType)
        return annotation if others else _bare_type(first)
    return annotation


def _declared(field: FieldInfo) -> dict[str, Any]:
    """Returns what `flag` was told of a field, which is nothing for a plain pydantic one."""
    return field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}


def _argument_settings(field: FieldInfo) -> dict[str, Any]:
    kind, declared = _bare_type(field.annotation), _declared(field)
    if kind is bool:
        return {"action": "store_true" if field.default is False else argparse.BooleanOptionalAction}
    repeats = declared.get("repeats")
    settings: dict[str, Any] = {"action": "append" if repeats else "store"}
    if get_origin(kind) is tuple:
        items = get_args(kind)
        settings = {"action": "extend" if repeats else "store", "nargs": "+" if ... in items else len(items)}
        kind = _bare_type(items[0])
    if get_origin(kind) is Literal:
        # Sorted, since typing's cache may give the order in which another module wrote the same values.
        settings |= {"choices": sorted(get_args(kind)), "type": type(get_args(kind)[0])}
    return settings | {key: declared[key] for key in ("metavar", "choices", "nargs") if declared.get(key)}


def _help(field: FieldInfo) -> str:
    """Returns the description, with the default unless it speaks of one itself."""
    text = field.description or ""
    if field.default not in (None, (), "") and field.default is not False and "default" not in text:
        text += f" (default: {field.default})"
    return text.replace("%", "%%")


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag:
            parser.give_once(self, self.dest, values)
        setattr(namespace, self.dest, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        super().__call__(parser, namespace, values, flag)
        parser.give_once(self, self.dest, getattr(namespace, self.dest))
