"""How learning stands: the record that the learner keeps in the database, and what `/stats/now` makes of it."""

from typing import Literal

from pydantic import BaseModel, Field

from model_store.rollbacks import Rollback
from service.ledger import Transaction, learning, totals
from service.scheduling.clock import HOUR

# A round waits for this many new answers, or for this share of the last one's cases if that is more.
_USUAL_NEW, _GROWTH = 50, 0.05
# The first rounds teach the most, so they come sooner. No refit can be judged on fewer cases.
_FEWEST_NEW, _EARLY_GROWTH = 20, 0.5
# So that a trickle of answers is learnt from too.
_LONGEST_WAIT = HOUR


class LastRound(BaseModel):
    ended_at: str | None
    seconds: float
    outcome: Literal["promoted", "kept", "failed"]
    version: int | None = Field(description="The one that it promoted.")
    cases: int = Field(description="That it had to learn from.")
    message: str


class Learning(BaseModel):
    state: Literal["waiting", "refitting", "failing"]
    message: str
    new_cases: int = Field(description="Answers since the last round, and truths and corrections that changed a label.")
    cases_needed: int = Field(description="For the next round. After an hour, one is enough.")
    failures: int = Field(description="Rounds that have failed in a row.")
    last_round: LastRound | None


class LearnerRecord(BaseModel):
    """What the learner has done, for any replica to show or to take over."""

    refitting: bool = False
    # Of the last round that didn't fail: the count of answers that it read, and when it began.
    answers: int = 0
    counted_at: int = 0
    cases: int = 0  # Of that round.
    failures: int = 0
    last_round: LastRound | None = None
    promoted: int | None = None  # The version that it left promoted.
    rollback: Rollback | None = None  # Until a later version is promoted.

    @property
    def cases_needed(self) -> int:
        if self.cases < _FEWEST_NEW:
            return _FEWEST_NEW - self.cases
        return int(max(_FEWEST_NEW, min(_USUAL_NEW, _EARLY_GROWTH * self.cases), _GROWTH * self.cases))

    def is_due(self, answers: int, now: int) -> bool:
        new = answers - self.answers
        return new >= self.cases_needed or (new > 0 and now >= self.counted_at + _LONGEST_WAIT)


def answer_count(transaction: Transaction) -> int:
    """Returns how many answers and changes of a label there have ever been. It is quick on any ledger."""
    overall = totals.overall(transaction)
    return overall.consultations + overall.relabels


def learning_status(transaction: Transaction) -> Learning | None:
    if (lease := learning.lease(transaction)) is None or lease.expires_at <= transaction.now:
        return None
    record = LearnerRecord.model_validate_json(lease.record)
    new, needed = max(0, answer_count(transaction) - record.answers), record.cases_needed
    state: Literal["waiting", "refitting", "failing"]
    if record.failures and record.last_round:
        state, message = "failing", f"{record.last_round.message} It will try again, and serving goes on."
    elif record.refitting:
        state, message = "refitting", "It is fitting a new version."
    else:
        state, message = "waiting", f"It has {new:,} of the {needed:,} new answers that start a round."
    if rollback := record.rollback:
        message += (
            f" Version {rollback.left} was rolled back, so it leaves out {rollback.answers}."
            f" Promoting version {rollback.left} undoes that."
        )
    return Learning(
        state=state,
        message=message,
        new_cases=new,
        cases_needed=needed,
        failures=record.failures,
        last_round=record.last_round,
    )
