"""What the pipeline gives back, and its JSON, which is written for a whole batch at once."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import orjson

from model_store.rule.channels import DEFAULT_EXPERT
from service.accounting.batch import DecisionBatch
from service.accounting.decision import Decision
from service.accounting.shadow import RuleChoice, rule_choices
from service.policy.ranking import Rankings

# Where a reply shows the columns that are a row's own, unless under the column's name.
_PLACES = {
    "model_label": ("model", "label"),
    "confidence": ("model", "confidence"),
    "cost_expected_error": ("cost", "expected_error"),
    "expected": ("cost", "expected"),
}
# JSON never holds a bare NUL, so one can mark a gap.
_MARK = b"\0"


class Decided:
    """A batch of decisions. If they were made just now, it has the `rankings` that the rule gave them."""

    def __init__(self, decisions: DecisionBatch, rankings: Rankings | None = None) -> None:
        self.decisions, self.rankings = decisions, rankings
        self.replies: list[bytes] = []  # Once one is asked for.

    @cached_property
    def choices(self) -> list[RuleChoice]:
        return rule_choices(self.rankings) if self.rankings else []


@dataclass(slots=True)
class Outcome:
    """One row of a batch of decisions, with what only the reply to its own request shows."""

    batch: Decided
    row: int
    replayed: bool = False
    dry_run: bool = False
    is_being_consulted: bool = False
    input_dropped: bool = False  # It would have been kept to learn from, but its client has no room.
    top: list[tuple[str, float]] | None = None

    @classmethod
    def of(cls, decision: Decision, *, replayed: bool) -> Self:
        alone = Decided(DecisionBatch.of([decision]))
        return cls(alone, 0, replayed, is_being_consulted=decision.is_being_consulted)

    @property
    def decision(self) -> Decision:
        return self.batch.decisions[self.row]

    @property
    def cohort(self) -> Decision:
        """A decision that ended as this one did, but with other numbers. It is far quicker to get."""
        return self.batch.decisions.cohorts[self.batch.decisions.cohort_of[self.row]]

    def json(self, model_name: str) -> bytes:
        batch = self.batch
        if not batch.replies:
            batch.replies = _replies(batch.decisions, model_name)
        if not (self.dry_run or self.top or self.input_dropped):
            return batch.replies[self.row]
        document = orjson.loads(batch.replies[self.row])
        if self.input_dropped:
            document["input_dropped"] = True
        if self.top:
            document["model"]["top"] = [{"label": label, "probability": chance} for label, chance in self.top]
        return orjson.dumps(document | {"dry_run": True} if self.dry_run else document)

    def document(self, model_name: str) -> dict[str, Any]:
        document: dict[str, Any] = orjson.loads(self.json(model_name))
        return document


def each_as_json(values: Sequence[object]) -> list[bytes]:
    """Returns the JSON of each of some scalars. Indented, a list has one on each line, whatever a string holds."""
    return orjson.dumps(values, option=orjson.OPT_INDENT_2)[4:-2].split(b",\n  ")


def _replies(decisions: DecisionBatch, model_name: str) -> list[bytes]:
    """Returns each row's document as JSON, by filling its own columns into its cohort's."""
    documents = [each.document(model_name) for each in decisions.cohorts]
    if len(documents) == len(decisions) and not decisions.own:
        return list(map(orjson.dumps, documents))
    own = dict(decisions.own)
    own["expected"] = list(map(operator.add, decisions.column("cost_consultation"), own["cost_expected_error"]))
    if not own["model_label"][0]:
        del own["model_label"]  # It shows as null.
    gaps = {
        name: orjson.Fragment(_MARK + name.encode() + _MARK) for name in own if name in _PLACES or name in documents[0]
    }
    templates = []
    for document in documents:
        document["gains"] = {DEFAULT_EXPERT: gaps["gain"]}  # Unless they have a column.
        for name, gap in gaps.items():
            if place := _PLACES.get(name):
                document[place[0]][place[1]] = gap
            else:
                document[name] = gap
        pieces = orjson.dumps(document).replace(b"%", b"%%").split(_MARK)
        templates.append(b"%b".join(pieces[::2]))
    filled: dict[bytes, Iterable[bytes]] = {
        name.encode(): map(str.encode, own[name]) if name == "gains" else each_as_json(own[name]) for name in gaps
    }
    rows = zip(*(filled[name] for name in pieces[1::2]), strict=True)
    return list(map(operator.mod, decisions.spread(templates), rows))
