"""What decisions add up to. A change to a decision moves every total by its new share less its old one."""

from dataclasses import dataclass, fields

from service.decision import Decision


@dataclass(slots=True)
class Tally:
    requests: int = 0
    deferred: int = 0
    pending: int = 0
    fallbacks: int = 0
    open_cases: int = 0
    # Consultations, audits included, that are charged or may yet be. This is what a cap limits.
    reserved: int = 0
    money_committed: float = 0.0
    pending_consultation: float = 0.0
    pending_expected_error: float = 0.0
    # The rest count once they are settled, so they are never reversed.
    consultations: int = 0
    audits: int = 0
    money_spent: float = 0.0
    cost_consultation: float = 0.0
    cost_expected_error: float = 0.0
    cost_audit: float = 0.0

    @property
    def consultation_so_far(self) -> float:
        return self.cost_consultation + self.pending_consultation

    @property
    def expected_error_so_far(self) -> float:
        return self.cost_expected_error + self.pending_expected_error

    def count(self, decision: Decision, sign: int = 1) -> None:
        self.requests += sign
        if decision.status == "pending":
            self.pending += sign
            self.pending_consultation += sign * decision.cost_consultation
            self.pending_expected_error += sign * decision.cost_expected_error
        else:
            self.cost_consultation += sign * decision.cost_consultation
            self.cost_expected_error += sign * decision.cost_expected_error
        if decision.decision == "defer":
            self.deferred += sign
            self.fallbacks += sign * (decision.answered_by == "fallback")
        elif decision.audit is None:
            return
        if decision.awaits_expert:
            self.reserved += sign
            self.open_cases += sign * decision.has_open_case
            self.money_committed += sign * decision.price
        elif decision.charged:
            self.reserved += sign
            self.consultations += sign
            self.money_spent += sign * decision.price
        if decision.audit == "answered":
            self.audits += sign
            self.cost_audit += sign * decision.c0


TALLY_FIELDS = {field.name: field.type for field in fields(Tally)}
