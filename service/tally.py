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
    # Costs count once they are settled, so they are never reversed.
    cost_consultation: float = 0.0
    cost_expected_error: float = 0.0

    def count(self, decision: Decision, sign: int = 1) -> None:
        self.requests += sign
        if decision.decision == "defer":
            self.deferred += sign
            self.fallbacks += sign * (decision.answered_by == "fallback")
        self.open_cases += sign * decision.has_open_case
        if decision.status == "pending":
            self.pending += sign
        else:
            self.cost_consultation += sign * decision.cost_consultation
            self.cost_expected_error += sign * decision.cost_expected_error


TALLY_FIELDS = {field.name: field.type for field in fields(Tally)}
