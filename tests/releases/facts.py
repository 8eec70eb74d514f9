"""Metrics, tables and JSON as facts, one a line. Values that differ from run to run are left out."""

import codecs
import csv
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "text", list: "list", dict: "object"}
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|\+00:00)")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def metric_facts(exposition):
    """The labels count as the type: one more would split a series that a query takes for a whole."""
    for family in text_string_to_metric_families(exposition):
        for sample in family.samples:
            labels = sorted(sample.labels)
            yield f"{sample.name} has type {family.type}({', '.join(labels)})"
            if labels:
                yield f"{sample.name} has series {', '.join(f'{name}={sample.labels[name]}' for name in labels)}"


def json_facts(at, node, words=()):
    """`words` names the fields whose values a program would match on. A null says nothing of a field's type."""
    if node is None:
        yield f"{at} is there"
        return
    yield from (f"{at} is there", f"{at} has type {_text_type(node) or _JSON_TYPES[type(node)]}")
    if isinstance(node, list):
        for each in node:
            yield from json_facts(f"{at}[]", each, words)
    elif isinstance(node, dict):
        for name, value in node.items():
            yield from json_facts(f"{at}.{name}", value, words)
            if name in words:
                yield f"{at}.{name} may be {value}"


def table_facts(name, path, words=()):
    if path.read_bytes().startswith(codecs.BOM_UTF8):
        yield f"{name} starts with a byte order mark"
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            for column, cell in row.items():
                yield f"{name}: {column} is there"
                if cell:
                    yield f"{name}: {column} has type {_cell_type(cell, path.parent)}"
                if column in words:
                    yield f"{name}: {column} may be {cell}"


def broken(before, now):
    """What was there and is gone, and any further type of something that had one."""
    before, now = set(before), set(now)
    typed = {fact.partition(" has type ")[0] for fact in before if " has type " in fact}
    retyped = [fact for fact in now - before if fact.partition(" has type ")[0] in typed]
    return [f"gone: {fact}" for fact in sorted(before - now)] + [f"new: {fact}" for fact in sorted(retyped)]


def assert_holds(now, before, tolerance=None):
    """Asserts that a reply still says what it said. A later version may add fields.

    `tolerance` is for what a graph computes afresh, since its last digits differ between processors.
    """
    if isinstance(before, dict):
        for name, value in before.items():
            assert_holds(now[name], value, tolerance)
    elif isinstance(before, list):
        for pair in zip(now, before, strict=True):
            assert_holds(*pair, tolerance)
    else:
        assert now == pytest.approx(before, abs=tolerance)


def _text_type(value):
    return "time" if isinstance(value, str) and _TIME.fullmatch(value) else None


def _cell_type(cell, folder):
    if _NUMBER.fullmatch(cell):
        return "number"
    return _text_type(cell) or ("path from the table's folder" if (folder / cell).is_file() else "text")
