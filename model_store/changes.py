"""What differs between two versions of a model, and whether a running service can go from one to the other.

`promote` and the service both ask here, so they can't disagree. Nothing here reads a file.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from model_store.inputs import ScoreSpec
from model_store.inputs.kind import FeatureTolerance
from model_store.inputs.row import connected
from model_store.manifest import Manifest, Task
from model_store.spelling import fold, missing_from, quoted


class Interface(NamedTuple):
    """The part of a version that its callers and experts depend on, which leaves out its preprocessing."""

    kind: str
    classes: tuple[str, ...]
    features: tuple[str, ...] = ()
    scores: tuple[str, ...] = ()  # The classes whose scores a caller sends.
    reading: str | None = None
    task: Task | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> "Interface":
        spec = manifest.input
        if isinstance(spec, ScoreSpec):
            beside = tuple(each.name for each in spec.others.features)
            return cls(spec.kind, manifest.classes, beside, tuple(spec.scored.values()), spec.reading)
        return cls(spec.kind, manifest.classes, tuple(each.name for each in spec.features), task=manifest.task)


class VersionChange(NamedTuple):
    """What it means for a running service to go from one version to another."""

    notes: list[str]  # What an operator should know, though nothing stands in the way.
    obstacle: str | None  # Why no running service can follow it.
    caution: str | None  # Which services can't, for the sake of their experts or their policy.


def compare(before: Manifest, after: Manifest, promoted: Iterable[Interface] = ()) -> VersionChange:
    """Returns what changes between two versions.

    `promoted` are all that the name has meant, since a service that lags may skip some.
    """
    old, new = Interface.of(before), Interface.of(after)
    if old not in lineage(new, promoted, old):
        return VersionChange([], _obstacle(old, new), None)
    if before.task != after.task:  # Nothing of one prompt's model carries over to another's.
        return VersionChange([], None, None)
    return VersionChange(
        _notes(old, new) + _notes_on_values(before, after), None, _caution(before.experts, after.experts)
    )


def lineage(own: Interface, promoted: Iterable[Interface], *more: Interface) -> list[Interface]:
    """Returns `own`, and then the interfaces that a service can reach from it with no restart."""
    return connected(own, [*promoted, *more], lambda one, other: _obstacle(one, other) is None)


def tolerance(own: Interface, related: Sequence[Interface]) -> FeatureTolerance:
    """Returns the tolerance that lets `own` read a request that was written for any of the `related`."""
    ours, theirs = _keys(own.features), [_keys(each.features) for each in related]
    return FeatureTolerance(optional=ours - ours.intersection(*theirs), ignored=ours.union(*theirs) - ours)


def mismatch(one: Interface, other: Interface) -> str | None:
    """Returns why two versions don't answer just the same requests with just the same classes, or None."""
    if obstacle := _obstacle(one, other):
        return obstacle
    for what, ours, theirs in [("classes", one.classes, other.classes), ("features", one.features, other.features)]:
        if unshared := missing_from(ours, theirs) + missing_from(theirs, ours):
            return f"their {what} differ: only one of them has {quoted(unshared)}"
    return None


def _keys(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(fold, names))


def _obstacle(old: Interface, new: Interface) -> str | None:
    """Returns why a service can't go between two versions. It is symmetric, so any change can be rolled back."""
    if old.task or new.task:  # A proxy's callers send their classes with each request.
        return None if old.task and new.task else "only one of them was learnt by a proxy, for its prompt"
    if old.kind != new.kind:
        return f"one takes {old.kind}s and the other {new.kind}s"
    if old.reading != new.reading:
        return f"one takes {old.reading} and the other {new.reading}"
    # No gap can stand for a score, and the other scores don't mean the same without it.
    if unshared := missing_from(old.scores, new.scores) + missing_from(new.scores, old.scores):
        return f"their scores differ: only one of them takes a score for {quoted(unshared)}"
    for what, ours, theirs in [("classes", old.classes, new.classes), ("features", old.features, new.features)]:
        # It may be a new name for the same thing, which callers and costs would go on knowing by the old one.
        if (lost := missing_from(ours, theirs)) and (gained := missing_from(theirs, ours)):
            return f"their {what} differ: only one has {quoted(lost)}, and only the other {quoted(gained)}"
    return None


def _notes(old: Interface, new: Interface) -> list[str]:
    found = [
        (
            missing_from(new.classes, old.classes),
            "New classes: {}. A mistake that the policy's costs leave out costs 1.",
        ),
        (missing_from(old.classes, new.classes), "Classes that it lacks: {}. Answers and truths may still name them."),
        (
            missing_from(new.features, old.features),
            "New features: {}. A request that leaves one out is scored with that value missing.",
        ),
        (missing_from(old.features, new.features), "Features that it lacks: {}. A request may still send them."),
    ]
    return [note.format(quoted(names)) for names, note in found if names]


def _notes_on_values(before: Manifest, after: Manifest) -> list[str]:
    old = {fold(each.name): each for each in before.input.features}
    kept = [(old[key], each) for each in after.input.features if (key := fold(each.name)) in old]
    grown = [
        now.name
        for was, now in kept
        if was.categories is not None and missing_from(now.categories or (), was.categories)
    ]
    numeric = [now.name for was, now in kept if now.is_numeric and not was.is_numeric]
    dated = [now.name for was, now in kept if now.dates and not was.dates]
    orders = [(now.name, was.dates.order, now.dates.order) for was, now in kept if was.dates and now.dates]
    found = [
        (grown, "Features with new categories: {}."),
        (numeric, "Features that are now numeric: {}. A request that sends a category for one is refused."),
        (dated, "Features that are now dates: {}. A request that sends anything else for one is refused."),
        (
            [name for name, was, now in orders if was not in (None, now)],
            "Dates whose day and month are no longer read in the same order: {}. Send them as 2026-03-24.",
        ),
    ]
    return [note.format(quoted(names)) for names, note in found if names]


def _caution(old: Sequence[str], new: Sequence[str]) -> str | None:
    # A lone expert suits a bundle that has at most one, whatever their names.
    if max(len(old), len(new)) > 1:
        if lost := missing_from(old, new):
            return f"it wasn't fitted on {quoted(lost)}, so a service that asks them needs a restart with other experts"
        if not old:
            return f"it was fitted on {quoted(new)}, so a service whose expert has another name needs a restart"
    if old and not new:
        return "it has no channels, so a service won't follow while its policy has costs, combine or max_experts"
    return None
