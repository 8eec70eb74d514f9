import argparse

import pytest

from model_store.flags import Parser
from service import keys
from service.settings import Settings
from tests.releases.surface import COMMANDS, _parser_of


@pytest.fixture
def parser():
    parser = Parser()
    parser.add_argument_group("a group").add_argument("--secret", default="unset")
    parser.add_argument("--sizes", nargs="+")
    parser.add_argument("--data", action="append")
    parser.add_argument("--augment", action=argparse.BooleanOptionalAction)
    parser.add_subparsers().add_parser("list").add_argument("--secret")
    return parser


@pytest.mark.parametrize(
    "line",
    [
        "--secret first --secret second",
        "--sec first --secret=second",
        "--secret first list --secret second",
        "--sizes first --sizes second",
        "--augment --no-augment",
    ],
)
def test_a_flag_that_would_lose_a_value_is_refused_and_no_value_is_shown(parser, line, capsys):
    with pytest.raises(SystemExit, match="2"):
        parser.parse_args(line.split())
    said = capsys.readouterr().err
    assert "is given more than once" in said
    assert ("first" in said, "second" in said) == (False, False)


def test_a_repeat_that_loses_nothing_is_taken(parser):
    flags = parser.parse_args(["--secret", "one", "--secret=one", "--data", "a", "--data", "b"])
    assert (flags.secret, flags.data) == ("one", ["a", "b"])
    assert parser.parse_args(["--secret", "two"]).secret == "two"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_uses_it(command):
    assert isinstance(_parser_of(command), Parser)


def test_the_service_refuses_too(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["service", "--port", "1", "--no-auth", "--port", "2"])
    with pytest.raises(SystemExit):
        Settings.from_command_line("service")
    assert "--port: is given more than once" in capsys.readouterr().err


def test_a_keys_limits_add_up_but_none_is_set_twice(capsys):
    line = ["limit", "shop", "--min-c0", "1", "--inputs-per-minute", "5"]
    assert keys._parser().parse_args(line).limits == [{"min_c0": 1}, {"inputs_per_minute": 5}]
    with pytest.raises(SystemExit):
        keys._parser().parse_args([*line, "--min-c0", "2"])
    assert "--min-c0: is given more than once" in capsys.readouterr().err
