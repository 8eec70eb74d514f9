"""The fixed set of answers that a chat request asks for, and how one of them is written in a reply."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from model_store.remote.client import parse_or_none, value_at
from model_store.remote.prompt import Prompt
from model_store.spelling import fold, tidy

MOST_CLASSES, LONGEST_CLASS = 1000, 200
# References may form a cycle, or multiply.
_MOST_DEPTH, _MOST_BRANCHES = 8, 2 * MOST_CLASSES
_VALUES_OF_TYPE: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
_AROUND_A_WORD = " \n\"'`*."


class NoFixedAnswersError(Exception):
    """The request leaves room for more than one choice among classes."""


class AnswerFormat(NamedTuple):
    """A request's classes, and where in the reply it wants one."""

    values: dict[str, Any]  # Each class, with its value in JSON.
    path: tuple[str, ...] | None = None  # The fields that lead to the value. None for a bare word.
    tool: str | None = None  # If the value is among a tool's arguments.

    @classmethod
    def of(cls, request: dict[str, Any], words: Sequence[str]) -> "AnswerFormat":
        """Returns what a request asks for. One with neither schema nor tool is taken to want one of the `words`."""
        wanted = value_at(request, "response_format.type") or "text"
        if request.get("functions"):
            raise NoFixedAnswersError
        if request.get("tools") and request.get("tool_choice") != "none":
            tool = _forced_tool(request)
            return cls(*_choice_in(tool.get("parameters")), tool["name"])
        if wanted == "json_schema":
            return cls(*_choice_in(value_at(request, "response_format.json_schema.schema")))
        if wanted == "text" and words:
            return cls(by_class(words))
        raise NoFixedAnswersError

    def written(self, label: str) -> str:
        """Returns the content, or the tool's arguments, that give this class."""
        value = self.values[label]
        if self.path is None:
            return str(value)
        for name in reversed(self.path):
            value = {name: value}
        return orjson.dumps(value).decode()

    def class_in(self, text: str) -> str | None:
        """Returns the class that a reply's content or arguments give, and nothing else with it."""
        if self.path is None:
            return _word_reader(tuple(self.values)).class_of(text)
        if (value := parse_or_none(text)) is None:
            return None
        for name in self.path:
            if not isinstance(value, dict) or name not in value:
                return None
            value = value[name]
        key = fold(_class_name(value))
        return next((name for name in self.values if fold(name) == key), None)

    def may_become_a_word(self, start: str) -> bool:
        key = fold(start.strip(_AROUND_A_WORD))
        return any(fold(name).startswith(key) for name in self.values)


def by_class(values: Sequence[Any]) -> dict[str, Any]:
    """Returns the values by their classes, if a bundle could tell them all apart."""
    if not 2 <= len(values) <= MOST_CLASSES or any(isinstance(each, dict | list) for each in values):
        raise NoFixedAnswersError
    found = {_class_name(each): each for each in values}
    are_names = all(0 < len(name) <= LONGEST_CLASS and name.isprintable() for name in found)
    if not are_names or len(set(map(fold, found))) < len(values):
        raise NoFixedAnswersError
    return found


def _class_name(value: Any) -> str:
    return tidy(value if isinstance(value, str) else orjson.dumps(value).decode())


@lru_cache(8)
def _word_reader(classes: tuple[str, ...]) -> Prompt:
    return Prompt("", classes, {})


def _forced_tool(request: dict[str, Any]) -> dict[str, Any]:
    tools = [value_at(each, "function") for each in request["tools"]] if isinstance(request["tools"], list) else []
    if request.get("tool_choice") != "required":
        name = value_at(request, "tool_choice.function.name")
        tools = [each for each in tools if value_at(each, "name") == name]
    if len(tools) != 1 or not isinstance(value_at(tools[0], "name"), str):
        raise NoFixedAnswersError
    return dict(tools[0])


def _choice_in(root: Any) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Returns the values of a schema's only field, and the path to it."""
    schema, path = _resolved(root, root), list[str]()
    while "properties" in schema:
        fields = schema["properties"]
        if not isinstance(fields, dict) or len(fields) != 1 or schema.get("additionalProperties"):
            raise NoFixedAnswersError
        if len(path) == _MOST_DEPTH:
            raise NoFixedAnswersError
        ((name, field),) = fields.items()
        schema = _resolved(field, root)
        path.append(name)
    return by_class(list(_values(schema, root))), tuple(path)


def _values(schema: dict[str, Any], root: Any) -> Iterator[Any]:
    branches, count = [schema], 0
    for branch in branches:
        each = _resolved(branch, root)
        listed = each.get("enum", [each["const"]] if "const" in each else None)
        alternatives, kinds = each.get("anyOf") or each.get("oneOf"), each.get("type")
        if listed is None and isinstance(alternatives, list):
            branches += alternatives
            listed = []
        elif listed is None:
            kinds = list(map(str, kinds if isinstance(kinds, list) else [kinds]))
            if all(kind in _VALUES_OF_TYPE for kind in kinds):
                listed = [value for kind in kinds for value in _VALUES_OF_TYPE[kind]]
        if not isinstance(listed, list) or (count := count + len(listed)) + len(branches) > _MOST_BRANCHES:
            raise NoFixedAnswersError
        yield from listed


def _resolved(schema: Any, root: Any) -> dict[str, Any]:
    """Returns the schema behind any references, which is how Pydantic writes an Enum."""
    for _ in range(_MOST_DEPTH):
        match schema:
            case {"$ref": str(reference)} if reference.startswith("#/"):
                schema = root
                for name in reference.split("/")[1:]:
                    schema = schema.get(name) if isinstance(schema, dict) else None
            case {"allOf": [only]}:
                schema = only
            case dict():
                return schema
    raise NoFixedAnswersError
