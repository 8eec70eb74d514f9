"""One transaction: its connection, its time, and what it has changed so far."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from sqlalchemy import Connection, Table

from service.accounting.accuracy import Evidence, Finding, findings
from service.accounting.decision import Decision
from service.accounting.totals import ExpertTotals, Totals
from service.ledger.clock_steps import FormerClock
from service.ledger.engines import direct
from service.ledger.engines.direct import Rows
from service.ledger.meters import Meter
from service.policy.budget import period_of
from service.policy.policy import Period
from service.scheduling.clock import HOUR, MINUTE


@dataclass
class Transaction:
    connection: Connection
    now: int
    writes: bool = False
    at_once: bool = False  # It is on the event loop, and would rather fail than wait long for its turn.
    former_clocks: Sequence[FormerClock] = ()
    # While this is a list, inserts wait in it, and go to the database together at the end.
    gathered: list[Rows] | None = None
    # By the start of the minute and the model's version; written just before the commit.
    changes: defaultdict[tuple[int, int], Totals] = field(default_factory=lambda: defaultdict(Totals))
    findings: defaultdict[tuple[int, int, Finding], Evidence] = field(default_factory=lambda: defaultdict(Evidence))
    by_expert: defaultdict[tuple[int, str], ExpertTotals] = field(default_factory=lambda: defaultdict(ExpertTotals))
    reserved_by_client: Counter[tuple[int, str]] = field(default_factory=Counter)  # By the start of the hour.
    stored_by_client: Counter[str] = field(default_factory=Counter)
    written: list[Decision] = field(default_factory=list)
    # What its new consultations count on: what each meter read, how far other writers may since have raised it, and
    # the policy that set those limits. They are checked at the commit.
    readings: dict[Meter, float] = field(default_factory=dict)
    ceilings: dict[Meter, float] = field(default_factory=dict)
    policy_version: int | None = None
    # Its callbacks take back what the transaction changed in this worker's memory, unless it commits.
    undo: ExitStack = field(default_factory=ExitStack)

    def times(self, per: Period) -> list[int]:
        """The present by each clock that a cap goes by: any that was set during a period that isn't over, then ours."""
        former = [now for left_at, now in self.former_clocks if period_of(left_at, per) == period_of(now, per)]
        return [*former, self.now]

    def periods(self, per: Period) -> list[tuple[int, int]]:
        """Those whose use counts against a cap, the present one first. Only a step of the clock gives more than one."""
        return list(dict.fromkeys(period_of(each, per) for each in reversed(self.times(per))))

    def insert(
        self, table: Table, values: Sequence[Sequence[object]], *, columns: tuple[str, ...] = (), on_conflict: str = ""
    ) -> None:
        if not values:
            return
        rows = Rows(table, values, columns, on_conflict)
        if self.gathered is None:
            direct.insert(self.connection, rows)
        else:
            self.gathered.append(rows)

    def take_gathered(self) -> list[Rows]:
        """Those of one shape are joined, in the order in which each shape first came."""
        joined: defaultdict[tuple[Table, tuple[str, ...], str], list[Sequence[object]]] = defaultdict(list)
        for table, values, columns, on_conflict in self.gathered or ():
            joined[table, columns, on_conflict] += values
        self.gathered = None
        return [Rows(table, values, columns, clause) for (table, columns, clause), values in joined.items()]

    def count_on(self, meter: Meter, slack: float) -> None:
        """Commit only if others have added no more than `slack` to the meter since this transaction read it."""
        ceiling = self.readings[meter] + max(slack, 0)
        self.ceilings[meter] = min(ceiling, self.ceilings.get(meter, ceiling))

    def count(self, decision: Decision, sign: int = 1) -> None:
        if sign > 0:
            self.written.append(decision)
        minute = decision.created_at - decision.created_at % MINUTE
        self.changes[minute, decision.model_version].count(decision, sign)
        for each in decision.consultations:
            self.by_expert[minute, each.expert].count(each, decision.truth, sign)
            opened = each.opened_at - each.opened_at % MINUTE
            self.changes[opened, decision.model_version].reserved += sign * each.reserved
            self.by_expert[opened, each.expert].reserved += sign * each.reserved
            self.by_expert[opened, each.expert].money_reserved += sign * each.reserved * each.money
            self.by_expert[opened, each.expert].money_at_most += sign * each.worst_case
            self.reserved_by_client[opened - opened % HOUR, decision.client] += sign * each.reserved
        if decision.truth or decision.audit or decision.decision == "defer" or decision.held_back:
            for finding, hit, weight in findings(decision):
                self.findings[minute, decision.model_version, finding].count(hit, weight, sign)
