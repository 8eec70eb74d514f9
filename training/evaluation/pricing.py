"""The rule that a fit or a report scores rows under, from the bundle's own pricing and the flags that change it."""

from collections.abc import Sequence
from dataclasses import replace

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import MAX_C0, Pricing, Rule
from model_store.rule.channels import DEFAULT_EXPERT, Channels
from model_store.rule.costs import shared_cost_matrix
from model_store.spelling import fold, quoted
from training.data import NOT_ASKED, Dataset


def report_rule(classes: Sequence[str], channels: Channels | None, pricing: Pricing) -> Rule:
    """Returns a rule that decides as a service with this pricing does."""
    rule = Rule(classes, channels, pricing)
    # A report names the expert, and states the costs, only where they made a difference to the gains.
    return rule if rule.uses_channels else Rule(classes, None, Pricing(pricing.c0))


def bundle_rule(bundle: Bundle, pricing: Pricing | None = None) -> Rule:
    """Returns the rule to report on a bundle by. The pricing, or just its costs, default to the bundle's own."""
    manifest = bundle.manifest
    pricing = pricing or Pricing(min(manifest.c0, MAX_C0))
    needs = {
        "--costs": shared_cost_matrix(pricing.costs, manifest.classes) is not None,
        "--combine": pricing.combine,
        "--max-experts": pricing.max_experts > 1,
    }
    if not manifest.experts and (flags := [flag for flag, given in needs.items() if given]):
        raise DeferralError(
            f"{flags[0]} needs a channel for the expert, and {bundle.reference} has none; refit it on data, with"
            " the default --calibration"
        )
    costs = manifest.costs if pricing.costs is None else pricing.costs
    return report_rule(manifest.classes, bundle.channels, replace(pricing, costs=costs))


def without_silent_experts(rule: Rule, dataset: Dataset) -> Rule:
    """Returns the rule with each expert paused who answered none of the rows, since nothing of theirs is measurable."""
    silent = (dataset.answers == NOT_ASKED).all(axis=0)
    return (
        rule if silent.all() else rule.pausing(*(name for name, its in zip(rule.experts, silent, strict=False) if its))
    )


def expert_c0s(given: Sequence[tuple[str, float]], bundle: Bundle) -> dict[str, float]:
    """Returns the values of --expert-c0, by the bundle's spelling of each name."""
    experts = bundle.manifest.experts or (DEFAULT_EXPERT,)
    names, c0s = {fold(name): name for name in experts}, {}
    for name, c0 in given:
        if fold(name) not in names:
            raise DeferralError(f"--expert-c0: the bundle has no expert {name!r}, only {quoted(experts, whole=True)}")
        if names[fold(name)] in c0s:
            raise DeferralError(f"--expert-c0 gives {name!r} twice")
        c0s[names[fold(name)]] = c0
    return c0s
