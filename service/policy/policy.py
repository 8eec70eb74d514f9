"""The policy: what an operator can change while the service runs."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from model_store.manifest import Measure
from model_store.rule import MAX_C0, Pricing
from model_store.rule.costs import CostTable
from model_store.spelling import fold

C0 = Annotated[
    float,
    Field(ge=0, le=MAX_C0, description="What a consultation costs, in the units of mistakes.", examples=[0.1]),
]
Price = Annotated[float, Field(ge=0, le=1e9, description="What a consultation costs in money.", examples=[0.25])]
MistakeValue = Annotated[
    float,
    Field(gt=0, le=1e12, description="What a wrong answer costs in money. Each c0 is then a price divided by it."),
]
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

    agreement: float | None = Field(None, gt=0, lt=1, examples=[0.95])
    accuracy: float | None = Field(None, gt=0, lt=1, examples=[None])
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
    mistake_value: MistakeValue | None = None
    goal: Goal | None = None
    max_deferral_rate: Share | None = None
    max_consultations: Cap | None = None
    max_spend: SpendCap | None = None
    audit_rate: Share = 0.0
    costs: CostTable | None = None
    combine: bool = False
    max_experts: MaxExperts = 1
    experts: dict[str, ExpertPolicy] = {}
    call_costs: dict[str, Annotated[float, Field(ge=0)]] = Field(
        {}, description="Under a mistake_value, what each language model's tokens have lately cost a call. Read-only."
    )

    @property
    def needs_channels(self) -> bool:
        return bool(self.costs) or self.combine or self.max_experts > 1

    @property
    def has_caps(self) -> bool:
        own = (cap for each in self.experts.values() for cap in (each.max_consultations, each.max_spend))
        return any([self.max_consultations, self.max_spend, *own])

    @property
    def named_experts(self) -> list[str]:
        return list({**self.experts, **self.call_costs})

    def spelt(self, experts: Sequence[str]) -> list[str]:
        """Returns these experts' names as the policy spells them."""
        spellings = {fold(name): name for name in self.named_experts}
        return [spellings.get(fold(name), name) for name in experts]

    def pricing(self, experts: Collection[str]) -> Pricing:
        """Returns what the rule decides by, for these experts. The policy may also name some that have left."""
        own = {name: its for name, its in self.experts.items() if name in experts}
        c0s = {name: self.c0_of(name) for name in experts if self.mistake_value or self.of_expert(name).c0 is not None}
        paused = frozenset(name for name, its in own.items() if its.paused)
        return Pricing(self.usual_c0(experts), self.costs or None, self.combine, self.max_experts, c0s, paused)

    def of_expert(self, name: str) -> ExpertPolicy:
        return self.experts.get(name, _USUAL)

    def usual_c0(self, experts: Collection[str]) -> float:
        """Returns the one c0 that stands for these experts: the policy's, or under a mistake_value the lowest."""
        return min(map(self.c0_of, experts), default=self.c0) if self.mistake_value else self.c0

    def c0_of(self, name: str) -> float:
        """Returns the c0 in force for an expert.

        One that joined with no price keeps its c0 under a mistake_value, since at 0 it would be asked far too often.
        """
        if self.mistake_value and (price := self.full_price_of(name)) is not None:
            return min(price / self.mistake_value, MAX_C0)
        return self.c0 if (own := self.of_expert(name).c0) is None else own

    def price_of(self, name: str) -> float:
        return self.price if (own := self.of_expert(name).price) is None else own

    def full_price_of(self, name: str) -> float | None:
        """Returns an expert's price with its tokens, or None if nothing says what it costs, even that it is free."""
        if self.price or self.of_expert(name).price is not None or name in self.call_costs:
            return self.price_of(name) + self.call_costs.get(name, 0)
        return None


class PolicyVersion(NamedTuple):
    version: int
    created_at: int
    author: str
    policy: Policy


def dearest_mistake(policy: Policy, classes: Sequence[str]) -> float:
    if policy.costs == "distance":
        return len(classes) - 1
    return max([1, *(cost for answers in (policy.costs or {}).values() for cost in answers.values())])
