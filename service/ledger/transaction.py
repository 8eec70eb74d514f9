"""One transaction: its connection, its time, and what it has changed so far."""

from collections import defaultdict
from dataclasses import dataclass, field

from sqlalchemy import Connection

from service.clock import MINUTE
from service.decision import Decision
from service.evidence import Evidence, Finding, findings
from service.tally import Tally


@dataclass
class Transaction:
    connection: Connection
    now: int
    # By the start of the minute and the model's version; written just before the commit.
    changes: defaultdict[tuple[int, int], Tally] = field(default_factory=lambda: defaultdict(Tally))
    findings: defaultdict[tuple[int, int, Finding], Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    written: list[Decision] = field(default_factory=list)

    def count(self, decision: Decision, sign: int = 1) -> None:
        if sign > 0:
            self.written.append(decision)
        minute = decision.created_at - decision.created_at % MINUTE
        self.changes[minute, decision.model_version].count(decision, sign)
        if decision.truth is not None or decision.expert_label is not None:
            for finding, hit, weight in findings(decision):
                self.findings[minute, decision.model_version, finding].count(hit, weight, sign)
