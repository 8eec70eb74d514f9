"""What the parties other than the service wrote down during a run. An ordinary input takes 11 bytes."""

import time
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple


class Fate(IntEnum):
    UNKNOWN = 0  # It had no key, and its reply was lost or was 503. So it may have one decision, or none.
    DECIDED = 1
    REFUSED = 2


class Ending(NamedTuple):
    """Of a deferral."""

    label: str
    answered_by: str
    money: float


class MockReply(NamedTuple):
    paid: bool
    label: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    money: float = 0.0  # What the mock bills for each such call.
    hangs: bool = False


class Review(NamedTuple):
    reviewer: str
    label: str | None  # None if it was unanswerable.
    corrected: bool = False


class Differences:
    """Each kind's count, and its first example."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, object] = {}

    def add(self, kind: str, example: object) -> None:
        self.counts[kind] += 1
        self._examples.setdefault(kind, example)

    def lines(self) -> list[str]:
        return [f"{kind}: {count:,}, such as {self._examples[kind]}" for kind, count in self.counts.items()]


def digest(decision_id: str, decision: str, model_version: int, policy_version: int) -> int:
    """Of what never changes about a decision."""
    return hash((decision_id, decision, model_version, policy_version))


@dataclass
class Books:
    # By the input's number.
    fates: bytearray = field(default_factory=bytearray)
    senders: bytearray = field(default_factory=bytearray)
    has_truth: bytearray = field(default_factory=bytearray)
    digests: array = field(default_factory=lambda: array("q"))
    endings: dict[int, set[Ending]] = field(default_factory=lambda: defaultdict(set))

    calls: Counter[tuple[str, int]] = field(default_factory=Counter)  # By the expert and the input's number.
    mock_replies: dict[tuple[str, int], MockReply] = field(default_factory=dict)
    mock_bills: Counter[tuple[str, int]] = field(default_factory=Counter)  # By the expert and the month.
    reviews: dict[str, Review] = field(default_factory=dict)  # By the decision's id.

    llm_cap: float = 0.0  # As it was last checked.
    requests: int = 0  # Those with a reply other than 503.
    events: Counter[str] = field(default_factory=Counter)
    full_caps: Counter[str] = field(default_factory=Counter)
    faults: Counter[str] = field(default_factory=Counter)
    differences: Differences = field(default_factory=Differences)  # Those that showed during the run.

    def new_input(self, sender: int) -> int:
        self.fates.append(Fate.UNKNOWN)
        self.senders.append(sender)
        self.has_truth.append(False)
        self.digests.append(0)
        return len(self.fates) - 1

    def note(self, number: int, reply: dict[str, Any]) -> None:
        seen = digest(reply["id"], reply["decision"], reply["model"]["version"], reply["policy_version"])
        if reply["reference"] != str(number):
            self.differences.add("replies about another input", (number, reply))
        if self.fates[number] == Fate.DECIDED and self.digests[number] != seen:
            self.differences.add("retries that got another decision", (number, reply))
        self.fates[number], self.digests[number] = Fate.DECIDED, seen
        if reply["decision"] == "defer" and reply["status"] == "answered":
            money = sum(each["money"] for each in reply["consultations"])
            self.endings[number].add(Ending(reply["label"], reply["answered_by"], money))


def this_month() -> int:
    return time.gmtime().tm_mon


def client_name(sender: int) -> str:
    return f"client-{sender}"
