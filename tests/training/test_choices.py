"""The tables that name the code of each choice."""

import pytest

from training.gain.rules import GainRule
from training.heads import Head
from training.losses import Loss
from training.networks.built_in import Architecture
from training.options.choices import BUILT_IN, HEADS, LOSSES, RULES


@pytest.mark.parametrize(("table", "kind"), [(LOSSES, Loss), (HEADS, Head), (BUILT_IN, Architecture)])
def test_each_name_gives_one_object_of_its_kind(table, kind):
    assert all(isinstance(table[name], kind) and table[name] is table[name] for name in table)


def test_each_rule_is_a_class_and_an_unknown_name_is_missing():
    assert all(issubclass(rule, GainRule) for rule in RULES.values())
    assert ("other" in RULES, RULES.get("other")) == (False, None)
