"""What a worker keeps between transactions for passing decisions on: each version's rule, the router and the team."""

import logging
import math
import time
from contextlib import suppress

from model_store.errors import DeferralError
from model_store.rule.costs import CostsError, CostTable, named_classes, shared_cost_matrix
from model_store.spelling import fold, missing_from, quoted
from service.accounting.decision import Decision
from service.errors import NotFoundError, UnavailableError
from service.ledger import Ledger, Transaction, decisions
from service.models.promotions import ServedModel
from service.policy.limits import WINDOW
from service.policy.policy import Policy
from service.policy.ranking import Ranker
from service.policy.routing import Router
from service.policy.team import Handover, KeepInputs, Member, Team
from service.scheduling.clock import SECOND

log = logging.getLogger(__name__)

# A worker renews this while it asks, so another can take over soon after it dies.
HOLD = 10 * SECOND
_RETRY_SECONDS = 30
_RANKERS_HELD = 16


class Dispatcher:
    def __init__(
        self, model: ServedModel, team: Team, *, sends_webhooks: bool, keep_inputs: KeepInputs = "cases"
    ) -> None:
        self._keep_inputs = keep_inputs
        self.model, self.team, self.sends_webhooks = model, team, sends_webhooks
        self._rankers: dict[int, Ranker] = {}
        self._retry_at: dict[int, float] = {}
        self._router: Router | None = None
        self._costs_seen: object = None

    def router(self, transaction: Transaction) -> Router:
        """Returns the router. It is made on first use, since a worker must be able to start with the database away."""
        if self._router is None:
            self._router = Router(self.team, ((each.gain, each.c0) for each in decisions.recent(transaction, WINDOW)))
        return self._router

    def ranker(self, version: int) -> Ranker | None:
        """Returns a version's ranker, or None if that version is gone or knew other experts."""
        ranker, now = self._rankers.get(version), time.monotonic()
        if ranker is None and (version == self.model.bundle.version or now > self._retry_at.get(version, -math.inf)):
            # Both are replaced whole, since requests read them on several threads.
            try:
                ranker = Ranker(self.model.bundle_of(version), [each.name for each in self.team.members])
                self._rankers = dict([*list(self._rankers.items())[1 - _RANKERS_HELD :], (version, ranker)])
            except (DeferralError, OSError) as error:
                log.warning("decisions of version %d will end with the answers that they get: %s", version, error)
                waiting = {each: moment for each, moment in self._retry_at.items() if moment > now}
                self._retry_at = waiting | {version: now + _RETRY_SECONDS}
        return ranker

    def resolve_label(self, ledger: Ledger, decision_id: str, label: str | int) -> str:
        """Returns the class that a label means. It may be one that only the decision's own version has."""
        if found := self.model.classes.find(label):
            return found
        version = None
        with suppress(NotFoundError), ledger.read() as transaction:
            version = decisions.get(transaction, decision_id).model_version
        return self.model.named(label, version)

    @property
    def keeps_every_input(self) -> bool:
        return self._keep_inputs == "all"

    def needs_input(self, decision: Decision) -> bool:
        """Returns whether to store the input: for a person to see, for another expert, or to learn from."""
        if self.keeps_every_input or not decision.consultations:
            return self.keeps_every_input
        may_pass_on = decision.awaits_expert and self.team.can_pass_on
        return self._keep_inputs == "consulted" or may_pass_on or any(each.is_case for each in decision.consultations)

    @property
    def hold_length(self) -> int:
        """How long a consultation stays with a worker that stops renewing it.

        Where no other worker could ask again, ending it early would only lose an answer that may be on its way.
        """
        return HOLD if self.team.can_pass_on else self.team.members[0].patience or HOLD

    def cannot_do_without_input(self, member: Member) -> bool:
        """Returns whether asking this expert means storing the input, whatever is kept to learn from."""
        return member.handover is Handover.QUEUE or (member.handover is Handover.IN_REPLY and self.team.can_pass_on)

    def usable_ranker(self, version: int, policy: Policy) -> Ranker:
        """Returns the ranker of a version that this worker has loaded, and raises if it can't follow the policy."""
        ranker = self.ranker(version)
        assert ranker is not None
        if objection := ranker.objection(policy):
            raise UnavailableError(f"the policy can't be followed until PATCH /policy changes it: {objection}")
        if (seen := (version, policy.costs)) != self._costs_seen:
            self._costs_seen = seen
            self._warn_of_unused_costs(ranker, policy)
        return ranker

    def mistake_cost(self, decision: Decision, costs: CostTable | None, label: str | None) -> float | None:
        """Returns a label's cost given the decision's truth. None is as under equal costs, or for an unknown class."""
        if not (costs and label and decision.truth):
            return None
        pair, model = (decision.truth, label), self.model
        # `distance` goes by the classes of the decision's version, or else of the newest that has these two.
        versions = (decision.model_version, *sorted(model.lineage.last.promoted, reverse=True), model.bundle.version)
        with_both = (classes for classes in map(model.classes_of, versions) if not missing_from(pair, classes))
        classes = next(with_both, model.classes.every)
        try:
            matrix = shared_cost_matrix(costs, classes)
            row, column = map([fold(name) for name in classes].index, map(fold, pair))
        except (CostsError, ValueError):
            return None
        return None if matrix is None else float(matrix[row, column])

    def _warn_of_unused_costs(self, ranker: Ranker, policy: Policy) -> None:
        """Warns of costs for a class that this version lacks, since the class may have a new name.

        They are no reason to stop serving, since a rollback must always work.
        """
        self.model.costs_warning = None
        if lacking := missing_from(named_classes(policy.costs), ranker.classes):
            warning = f"the policy's costs name {quoted(lacking)}, which {ranker.reference} lacks and decides without"
            self.model.costs_warning = warning
            log.warning(warning)
