"""Whether one bundle can stand in for another."""

from model_store.bundle import Bundle
from model_store.inputs import RowSpec
from model_store.spelling import fold


def interface_difference(one: Bundle, other: Bundle) -> str | None:
    """Why the two can't answer the same requests, if so. The order of classes and the preprocessing may differ."""
    first, second = one.manifest, other.manifest
    if first.input.kind != second.input.kind:
        return f"one takes {first.input.kind}s and the other {second.input.kind}s"
    compared = [("classes", first.classes, second.classes)]
    if isinstance(first.input, RowSpec) and isinstance(second.input, RowSpec):
        names = [tuple(feature.name for feature in spec.features) for spec in (first.input, second.input)]
        compared.append(("features", names[0], names[1]))
    for what, ours, theirs in compared:
        if unshared := sorted(set(map(fold, ours)) ^ set(map(fold, theirs))):
            return f"their {what} differ: only one of them has {', '.join(map(repr, unshared[:5]))}"
    return None
