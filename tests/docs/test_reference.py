"""The reference lists what the code has, and nothing else."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

from service.api.app import create_api
from service.api.middleware.access import PUBLIC, RULES
from service.proxy.prompts import CHAT_PATH
from service.settings import Settings
from tests.docs import commands
from tests.releases.surface import flag_facts

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs/reference"
PAGES = sorted(path.stem for path in REFERENCE.glob("*.md"))
PACKAGES = ("client", "deferral", "model_store", "service", "training")
# Besides --help: those of curl, torchrun, docker and the GPU check.
OTHER_FLAGS = {"--help", "--data-binary", "--nproc-per-node", "--build-arg", "--target", "--size"}


def page(name):
    return (REFERENCE / f"{name}.md").read_text()


def section(name, heading):
    return page(name).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def sources(*packages):
    return [path.read_text() for package in packages for path in (ROOT / package).rglob("*.py")]


def documented_routes():
    rows = re.findall(r"^\| `([A-Z]+) (/\S*)` \| (.*?) \|", section("api", "Routes"), re.MULTILINE)
    routes = {}
    for method, path, roles in rows:
        for each in {re.sub(r"\[.*\]", "", path), re.sub(r"[][]", "", path)}:
            routes[method, each] = PUBLIC if roles == "no key" else set(roles.split(", ")) - {"admin"}
    return routes


@cache
def real_flags():
    return set(re.findall(r" (--[a-z][\w-]*) takes ", "\n".join(flag_facts())))


@pytest.mark.slow
def test_the_page_of_commands_is_up_to_date():
    assert page("commands") == commands.page(), "run: python -m tests.docs.commands"


@pytest.mark.slow
def test_the_page_of_commands_has_every_flag():
    assert real_flags() - set(re.findall(r"--[a-z][\w-]*", page("commands"))) == set()


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_a_page_names_only_real_flags(name):
    named = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", page(name)))
    assert named - real_flags() - OTHER_FLAGS == set()


def test_the_table_of_routes_has_each_route_with_its_roles():
    documented = documented_routes()
    assert documented == RULES
    described = {(method.upper(), path) for path, item in create_api().openapi()["paths"].items() for method in item}
    assert described <= documented.keys()


@pytest.mark.parametrize("name", PAGES)
def test_a_page_names_only_real_routes(name):
    named = re.findall(r"`(GET|POST|PUT|PATCH|DELETE) (/[^\s`?]*)", page(name).replace("[/versions/{version}]", ""))
    assert set(named) - RULES.keys() - {("POST", CHAT_PATH)} == set()


def test_the_environment_variables_are_those_that_the_code_reads():
    code = "\n".join(sources("client", "model_store", "service", "training/data"))
    read = set(re.findall(r'os\.(?:environ\.get|getenv)\(\s*"(\w+)"', code))
    read |= {f"OTEL_{name}" for name in re.findall(r'\b_setting\("(\w+)"\)', code)}
    read |= {f"DEFERRAL_{name.upper()}" for name in Settings.model_fields}
    listed = set(re.findall(r"`((?:DEFERRAL|OTEL)_[A-Z_]*[A-Z])`", section("service", "Environment variables")))
    assert listed | set(re.findall(r"\| `(DEFERRAL_\w+)` \|", page("commands"))) == read
    assert set(re.findall(r"DEFERRAL_[A-Z_]*[A-Z]", "\n".join(map(page, PAGES)))) <= read


@cache
def messages():
    """Every string of the product, with … for each value that is filled in."""
    found = []
    for node in (node for text in sources(*PACKAGES) for node in ast.walk(ast.parse(text))):
        if isinstance(node, ast.JoinedStr):
            found.append("".join(each.value if isinstance(each, ast.Constant) else "…" for each in node.values))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.append(re.sub(r"%[sdg]", "…", node.value))
    return found


@pytest.mark.parametrize("quoted", re.findall(r"^### (.*)", page("troubleshooting"), re.MULTILINE))
def test_a_message_under_troubleshooting_is_still_in_the_source(quoted):
    message = re.fullmatch(r"`(.+)`", quoted)[1]
    assert any(message in each for each in messages())
