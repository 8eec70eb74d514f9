"""The policy: what an operator can change while the service runs."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from model_store.manifest import Measure
from model_store.rule import MAX_C0, Pricing
from model_store.rule.costs import CostTable

C0 = Annotated[
    float,
    Field(ge=0, le=MAX_C0, description="What a consultation costs, in the units of mistakes.", examples=[0.1]),
]
Price = Annotated[float, Field(ge=0, le=1e9, description="What a consultation costs in money.", examples=[0.25])]
Share = Annotated[float, Field(ge=0, le=1)]
MaxExperts = Annotated[int, Field(ge=1, le=10, description="The most answers that one input may get.", examples=[1])]
Period = Literal["hour", "day", "month"]
GoalPeriod = Literal["day", "week", "month"]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class Cap(_Strict):
    """At most `count` consultations, audits included, in each UTC calendar period."""

    count: int = Field(ge=0, le=10**12, examples=[16000])
    per: Period = Field(examples=["month"])
    pace: Literal["even", "none"] = "even"

    @property
    def amount(self) -> float:
        return self.count


class SpendCap(_Strict):
    """At most `amount` of money, audits included, in each UTC calendar period."""

    amount: float = Field(ge=0, le=1e12, examples=[500])
    per: Period = Field(examples=["month"])
    pace: Literal["even", "none"] = "even"


class Goal(_Strict):
    """The share of each UTC calendar period's final labels that must equal the expert's answer, or the truth."""

    agreement: float | None = Field(None, gt=0, le=1, examples=[0.95])
    accuracy: float | None = Field(None, gt=0, le=1, examples=[None])
    per: GoalPeriod = "week"
    confidence: float = Field(0.95, ge=0.5, le=0.999, description="The share of periods in which it is to be met.")

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        if (self.agreement is None) == (self.accuracy is None):
            raise ValueError('give either agreement or accuracy, as in {"agreement": 0.95}')
        return self

    @property
    def measure(self) -> Measure:
        return "agreement" if self.agreement else "accuracy"

    @property
    def target(self) -> float:
        return self.agreement or self.accuracy or 0


class ExpertPolicy(_Strict):
    """One expert's part of the policy.

    With no c0 or price of its own it has the policy's, and its caps hold beside the policy's.
    """

    c0: C0 | None = None
    price: Price | None = None
    max_consultations: Cap | None = None
    max_spend: SpendCap | None = None
    paused: bool = False


_USUAL = ExpertPolicy()


class Policy(_Strict):
    c0: C0
    price: Price = 0.0
    goal: Goal | None = None
    max_deferral_rate: Share | None = None
    max_consultations: Cap | None = None
    max_spend: SpendCap | None = None
    audit_rate: Share = 0.0
    costs: CostTable | None = None
    combine: bool = False
    max_experts: MaxExperts = 1
    experts: dict[str, ExpertPolicy] = {}

    @property
    def needs_channels(self) -> bool:
        return bool(self.costs) or self.combine or self.max_experts > 1

    @property
    def has_caps(self) -> bool:
        own = (cap for each in self.experts.values() for cap in (each.max_consultations, each.max_spend))
        return any([self.max_consultations, self.max_spend, *own])

    def pricing(self, experts: Collection[str]) -> Pricing:
        """Returns what the rule decides by, for these experts. The policy may also name some that have left."""
        own = {name: its for name, its in self.experts.items() if name in experts}
        c0s = {name: its.c0 for name, its in own.items() if its.c0 is not None}
        paused = frozenset(name for name, its in own.items() if its.paused)
        return Pricing(self.c0, self.costs or None, self.combine, self.max_experts, c0s, paused)

    def of_expert(self, name: str) -> ExpertPolicy:
        return self.experts.get(name, _USUAL)

    def c0_of(self, name: str) -> float:
        return self.c0 if (own := self.of_expert(name).c0) is None else own

    def price_of(self, name: str) -> float:
        return self.price if (own := self.of_expert(name).price) is None else own


class PolicyVersion(NamedTuple):
    version: int
    created_at: int
    author: str
    policy: Policy


def dearest_mistake(policy: Policy, classes: Sequence[str]) -> float:
    if policy.costs == "distance":
        return len(classes) - 1
    return max([1, *(cost for answers in (policy.costs or {}).values() for cost in answers.values())])
