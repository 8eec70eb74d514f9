"""Requests to a proxy, and a bundle that has learnt one of them."""

import json

from service.proxy.prompts import read_request
from tests.kit.bundles import CLASSES, publish_text

ROUTE, KEY = "/v1/chat/completions", "sk-callers-own-0123456789"
# The bundle of `teach` answers the first, with "cat", and defers the second.
EASY, HARD = "card", "my new card has not arrived"


def schema(field=None, **more):
    fields = {"label": field or {"type": "string", "enum": [*CLASSES]}} | more
    return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}


def by_schema(wanted=None):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "pet", "schema": wanted or schema()}}}


def by_tool(wanted=None):
    tool = {"type": "function", "function": {"name": "file", "parameters": wanted or schema()}}
    return {"tools": [tool], "tool_choice": {"type": "function", "function": {"name": "file"}}}


def chat(text=HARD, form=None, system="Name the pet.", **fields):
    """Returns a request's body. `form` is `by_schema()` unless given, and {} asks for a bare word."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    return {"model": "mock", "messages": messages} | (by_schema() if form is None else form) | fields


def question(body, words=()):
    return read_request("POST", ROUTE, json.dumps(body).encode(), words)


def teach(store, body=None, words=(), **fields):
    """Publishes a text bundle whose task is this request's, which must have the classes cat, dog and fox."""
    return publish_text(store, task=question(body or chat(), words).task, **fields)


def ask(proxy, body=None, **headers):
    return proxy.http.post(ROUTE, json=body or chat(), headers={"authorization": f"Bearer {KEY}"} | headers)


def source(reply):
    return reply.headers.get("deferral-source")


def relayed(proxy):
    """Returns the counts of relayed requests that have been saved, by reason."""
    return {reason: count for reason, count in proxy.get("/stats/now")["proxy"]["relayed"].items() if count}
