"""Where the raw gain comes from, by name."""

from training.rules.chow import Chow
from training.rules.expert_confidence import ExpertConfidence
from training.rules.rejector import Rejector
from training.rules.rule import Rule

RULES: dict[str, type[Rule]] = {"loss": Rule, "rejector": Rejector, "expert_confidence": ExpertConfidence, "chow": Chow}

__all__ = ["RULES", "Rule"]
