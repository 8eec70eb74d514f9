"""Recent decisions made again under another policy, by the same rule and router."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from model_store.remote.answers import Quote
from model_store.rule import Assessment
from model_store.rule.channels import Indices
from service.policy.controller import Plan, for_goal
from service.policy.policy import Policy
from service.policy.ranking import ExpertRanking, Ranker, Rankings
from service.policy.routing import Audit, Capacity, Route, Router
from service.policy.team import Handover, Team

# The router starts as if it had seen so many inputs like these.
_WARM_UP_ROWS = 200


class Replayed(NamedTuple):
    """A recent decision, with what the rule needs to decide it again."""

    created_at: int
    ranker: Ranker
    outputs: tuple[float, ...]  # The first columns of the graph's packed outputs, with any label.
    belief: bytes | None  # Set where those don't do for every policy that is tried.
    must_ask: bool  # Under a goal.


class _Assessed(NamedTuple):
    """A run of one version's decisions."""

    ranker: Ranker
    found: Assessment
    places: Indices  # Each decision's row in `found`.


class Traffic:
    """Some decisions, oldest first."""

    def __init__(self, rows: Sequence[Replayed]) -> None:
        self.rows = rows
        self._costs: object = None
        self._runs: list[_Assessed] = []

    def rankings(self, policy: Policy) -> Rankings:
        """Returns the rule's rankings. Assessing is most of the work, and is shared by policies with equal costs."""
        if self._costs != (costs := (policy.costs, policy.combine)):
            runs = groupby(self.rows, lambda each: (each.ranker, each.belief is None))
            self._costs, self._runs = costs, [_assessed(list(run), policy) for _, run in runs]
        parts = []
        for ranker, found, places in self._runs:
            ranked = ranker.rankings(found, policy, [None] * len(found.labels))
            parts.append([[ranked.labels[each] for each in places.tolist()], *(each[places] for each in ranked[1:-1])])
        labels, *columns = zip(*parts, strict=True)
        return Rankings._make([list(chain(*labels)), *map(np.concatenate, columns), False])


def _assessed(run: Sequence[Replayed], policy: Policy) -> _Assessed:
    rule = (ranker := run[0].ranker).rule(policy)
    if run[0].belief is None:
        return _Assessed(ranker, rule.assess(np.array([each.outputs for each in run])), np.arange(len(run)))
    # Where beliefs are large, few were kept, and each stands for many decisions.
    distinct: dict[bytes, int] = {}
    places = [distinct.setdefault(each.belief or b"", len(distinct)) for each in run]
    return _Assessed(ranker, rule.assess_beliefs(ranker.beliefs(b"".join(distinct))), np.array(places))


class Replay:
    """What a policy does to traffic that comes again from `now`, at the same pace.

    `capacity` is what is left at `now`. Every consultation is taken to be answered. Each team of people works at its
    recent pace, at which it has `closed` this many cases since the traffic began. A goal comes with its `plan`.
    """

    def __init__(
        self,
        policy: Policy,
        team: Team,
        traffic: Traffic,
        now: int,
        capacity: Capacity,
        closed: Mapping[str, int],
        plan: Plan | None,
    ) -> None:
        self._policy, self._plan, self._members, self._capacity = policy, plan, team.members, capacity
        self._rows, self._moment, self._delay = traffic.rows, now, now - traffic.rows[0].created_at
        self._pace = {name: count / max(self._delay, 1) for name, count in closed.items()}
        self._has_caps, self._draw = policy.has_caps, np.random.default_rng(0)
        # A goal's rankings decide, while the costs are still the rule's own.
        self._seen = self._deciding = seen = traffic.rankings(policy)
        if policy.goal and plan:
            must_ask = list(map(attrgetter("must_ask"), self._rows))
            self._deciding = for_goal(seen, policy.goal.measure, plan.threshold, must_ask)
        first = seen.rows(range(min(_WARM_UP_ROWS, len(self._rows))))
        self._router = Router(team, ((each.gains[each.order[0]], each.c0s[each.order[0]]) for each in first))

        self.deferrals = 0.0
        self.asked: dict[str, float] = defaultdict(float)
        # For each request. They start as if the model answered them all.
        self.paid, self.errors = np.zeros(len(self._rows)), seen.risk.astype(np.float64)
        self._run()

    def _run(self) -> None:
        """Routes in turn the requests that need it. With nothing in their way, deferrals go by the column."""
        policy, deciding, rows = self._policy, self._deciding, np.arange(len(self._rows))
        best = deciding.order[:, 0]
        worth, limited = deciding.worth[rows, best], self._router.is_limited(policy, self._capacity)
        has_audits = bool(self._plan or policy.audit_rate)
        taking_turns = worth | (limited or has_audits)
        paused = any(policy.of_expert(each.name).paused for each in self._members)
        if not (limited or paused or self._has_caps or self._capacity.room or policy.max_experts > 1):
            self._defer_all(rows[worth], best[worth])
            taking_turns &= ~worth
        turns = rows[taking_turns].tolist()
        for row, ranking in zip(turns, deciding.rows(turns), strict=True):
            self._pass_time(self._rows[row].created_at + self._delay)
            if limited or ranking.worth[ranking.order[0]]:
                route = self._router.first(ranking, policy, self._capacity)
            else:
                route = Route(ranking.order[0], False, 0, "gain_below_threshold")
            if route.deferred:
                self.deferrals += 1
                if route.reason != "queue_full":
                    self._chain(row, route.member)
            elif has_audits:
                self._audit(row, self._router.audits(ranking, route, policy, self._capacity, self._plan))

    def _defer_all(self, rows: Indices, members: Indices) -> None:
        self.deferrals += len(rows)
        self.paid[rows], self.errors[rows] = self._seen.c0s[rows, members], self._seen.risks[rows, members]
        for member, count in enumerate(np.bincount(members).tolist()):
            self._ask(member, count)

    def _audit(self, row: int, audits: Sequence[Audit]) -> None:
        for member, chance, defers in audits:
            self._ask(member, chance)
            if defers:
                self.deferrals += chance
                self.paid[row] = chance * self._seen.c0s[row, member]
                self.errors[row] += chance * (self._seen.risks[row, member] - self.errors[row])

    def _pass_time(self, moment: int) -> None:
        if self._has_caps:
            self._capacity = self._capacity.later(moment)
        if room := self._capacity.room:
            for each in self._members:
                if each.max_cases is not None:
                    freed = self._pace.get(each.name, 0) * (moment - self._moment)
                    room[each.name] = min(room[each.name] + freed, each.max_cases)
        self._moment = moment

    def _chain(self, row: int, member: int) -> None:
        """Counts a deferral. A chain's length depends on its answers, which are drawn from the channels."""
        (_, ranker, _, belief, _), policy = self._rows[row], self._policy
        answers: list[tuple[str, str]] = []
        passed_over: set[str] = set()
        ranking: ExpertRanking | None = None
        while True:
            self._ask(member, 1)
            self.paid[row] += self._seen.c0s[row, member]
            self.errors[row] = (ranking.risks if ranking else self._seen.risks[row])[member]
            passed_over.add(self._members[member].name)
            if self._members[member].handover is Handover.QUEUE:  # The caller has had its reply by then.
                passed_over |= {each.name for each in self._members if each.handover is Handover.CALLER}
            last = len(answers) + 1 >= policy.max_experts or len(passed_over) == len(self._members)
            if last or belief is None or self._members[member].handover is Handover.CALLER:
                return
            chances = ranker.answer_chances(belief, answers, member)
            drawn = self._draw.choice(len(chances), p=chances / chances.sum())
            answers.append((ranker.fitted_as(member), ranker.classes[drawn]))
            ranking = ranker.after(belief, answers, policy, None) or ranking or self._seen.rows([row])[0]
            if (following := self._router.next(ranking, policy, self._capacity, passed_over)) is None:
                self.errors[row] = ranking.risk
                return
            member = following

    def _ask(self, member: int, count: float) -> None:
        self.asked[name := self._members[member].name] += count
        if self._has_caps or self._capacity.room:
            estimate = self._capacity.quotes[name].estimate  # A call that has ended holds no more than it cost.
            self._capacity.take(name, Quote(estimate, estimate), count)
