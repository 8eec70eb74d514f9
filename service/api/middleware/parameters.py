"""The refusal of a write whose query holds a parameter that would do nothing, such as a `dry_run` that it lacks."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import problems
from service.errors import InvalidError

_MAX_NAME_LENGTH = 40


def unknown_parameter(name: str, where: str, known: Collection[str]) -> InvalidError:
    return InvalidError(f"unknown parameter {_shown(name)}: {where} takes {', '.join(known) or 'none'}")


def repeated_parameter(name: str) -> InvalidError:
    return InvalidError(f"the parameter {_shown(name)} is given twice, with different values; send one")


class _Route(NamedTuple):
    """The names that a route takes in its query and in its body."""

    name: str
    in_query: list[str]
    in_body: list[str]

    def error_in(self, query: bytes) -> InvalidError | None:
        seen: dict[str, str] = {}
        for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
            if name not in self.in_query:
                error = unknown_parameter(name, f"the query of {self.name}", self.in_query)
                field = next((each for each in self.in_body if _letters(each) == _letters(name)), None)
                return InvalidError(f"{error}; `{field}` belongs in the body") if field else error
            if seen.setdefault(name, value) != value:
                return repeated_parameter(name)
        return None


class KnownParameters:
    """ASGI middleware that checks a write's query against the OpenAPI document, and so covers any new route."""

    def __init__(self, app: ASGIApp, openapi: Mapping[str, Any]) -> None:
        self._app = app
        self._routes = [
            (method.upper(), compile_path(path)[0], _route(f"{method.upper()} {path}", operation, openapi))
            for path, operations in openapi["paths"].items()
            for method, operation in operations.items()
            if method != "get"
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = scope["query_string"] and self._error(scope)
        await (problems.response(error, scope["path"]) if error else self._app)(scope, receive, send)

    def _error(self, scope: Scope) -> InvalidError | None:
        for method, pattern, route in self._routes:
            if method == scope["method"] and pattern.match(scope["path"]):
                return route.error_in(scope["query_string"])
        return None


def _route(name: str, operation: Mapping[str, Any], openapi: Mapping[str, Any]) -> _Route:
    in_query = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
    bodies = operation.get("requestBody", {}).get("content", {}).values()
    return _Route(name, in_query, [field for each in bodies for field in _fields(each.get("schema", {}), openapi)])


def _fields(schema: Mapping[str, Any], openapi: Mapping[str, Any]) -> list[str]:
    if "$ref" in schema:
        return _fields(openapi["components"]["schemas"][schema["$ref"].rpartition("/")[2]], openapi)
    choices = schema.get("anyOf", ())
    return [*schema.get("properties", ()), *(field for each in choices for field in _fields(each, openapi))]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _shown(name: str) -> str:
    """Returns a name that the caller sent, cut short and made fit to print."""
    return f"`{quote(name[:_MAX_NAME_LENGTH])}`"
