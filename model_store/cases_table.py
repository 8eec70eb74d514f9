"""How the table of reviewed cases is spelt. The service writes it, and training reads it."""

import re

from model_store.formulas import to_cell
from model_store.spelling import fold

ID, LABEL, EXPERT, IMAGE, LABEL_SOURCE = "decision_id", "label", "expert", "image", "label_source"
TEXT = "text"  # Not reserved: beside other columns, it is a feature like any other.
SAMPLING_PROBABILITY = "sampling_probability"
BOOKKEEPING = (ID, LABEL, EXPERT, LABEL_SOURCE, SAMPLING_PROBABILITY)
RESERVED = frozenset({*BOOKKEEPING, IMAGE, "split"})

EXPERT_PREFIX = f"{EXPERT}:"
_FEATURE = "feature:"


def role(column: str) -> str | None:
    """Which reserved column this is, however it has been retyped. None for a feature."""
    name = re.sub(r"[- ]", "_", fold(column))
    return name if name in RESERVED else None


def to_column(feature: str) -> str:
    """A feature keeps its name, unless that would be taken for something else."""
    taken = role(feature) or fold(feature).startswith((_FEATURE, EXPERT_PREFIX)) or to_cell(feature) != feature
    return _FEATURE + feature if taken else feature


def from_column(column: str) -> str:
    return column[len(_FEATURE) :] if column.lower().startswith(_FEATURE) else column
