import argparse
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, PositiveInt

from model_store.errors import DeferralError
from model_store.flags import Parser, flag, keywords_as_flags, validated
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
    assert keys._given_limits(keys._parser().parse_args(line)) == {"min_c0": 1, "inputs_per_minute": 5}
    with pytest.raises(SystemExit):
        keys._parser().parse_args([*line, "--min-c0", "2"])
    assert "--min-c0: is given more than once" in capsys.readouterr().err


class Inner(BaseModel):
    sizes: tuple[PositiveInt, ...] = flag((), "some sizes", "N", section="the parts", repeats=True)
    hidden: int = 0


class Config(BaseModel):
    inner: Inner = Inner()
    share: float = flag(0.5, "such as 20%", le=1)
    scale: Literal[1, 255] | None = flag(None, "the value of white")
    augment: bool | None = flag(None, "whether to")
    pairs: tuple[str, ...] = flag((), "NAME=VALUE")
    band: tuple[float, float] | None = flag(None, "from LOW to HIGH", section="the parts")
    left_out: tuple[str, ...] | None = flag(None, "any number of names", nargs="*")


def test_a_configs_fields_become_flags_that_leave_the_defaults_to_it():
    parser = Parser()
    parser.add_config(Config)
    assert vars(parser.parse_args([])) == {}
    flags = parser.parse_args(["--sizes", "1", "2", "--sizes", "3", "--scale", "255", "--no-augment"])
    assert vars(flags) == {"sizes": ["1", "2", "3"], "scale": 255, "augment": False}
    shown = parser.format_help()
    assert ("the parts:" in shown, "such as 20% (default: 0.5)" in shown, "hidden" in shown) == (True, True, False)


def test_keywords_are_read_as_flags_are_and_each_bad_value_is_named_by_its_flag():
    keywords = {"sizes": np.arange(1, 3), "share": np.float32(0.25), "scale": np.int64(1), "pairs": {"a": 1}}
    flags = keywords_as_flags(Config, keywords | {"augment": None})
    assert flags == {"sizes": ["1", "2"], "share": "0.25", "scale": 1, "pairs": ["a=1"]}
    assert validated(Config, flags).scale == 1
    with pytest.raises(DeferralError, match=r"^--sizes 0: input should be greater than 0; --share 2: input should"):
        validated(Config, {"inner": {"sizes": ["0"]}, "share": "2"})


def test_an_empty_list_is_no_flag_unless_the_flag_may_stand_alone():
    assert keywords_as_flags(Config, {"sizes": [], "left_out": [], "scale": "255"}) == {"left_out": [], "scale": 255}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"band": 0.3}, "argument --band: expected 2 arguments"),
        ({"band": (0.3, 0.5, 0.7)}, "argument --band: expected 2 arguments"),
        ({"scale": 2}, r"argument --scale: invalid choice: '2' \(choose from 1, 255\)"),
    ],
)
def test_a_keyword_that_the_parser_would_refuse_is_refused(keywords, message):
    with pytest.raises(DeferralError, match=message):
        keywords_as_flags(Config, keywords)


def test_a_flag_may_join_an_earlier_section_and_a_command_may_rename_the_first():
    def sections(title=None):
        parser = Parser()
        parser.add_config(Config, title and parser.add_argument_group(title))
        return {group.title: [each.dest for each in group._group_actions] for group in parser._action_groups[2:]}

    first, last = ["sizes", "share", "scale", "augment", "pairs"], ["band", "left_out"]
    assert sections() == {"the parts": first + last}
    assert sections("own") == {"own": first, "the parts": last}
