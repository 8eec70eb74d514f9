"""The policy: what an operator can change while the service runs."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from model_store.rule import MAX_C0

C0 = Annotated[
    float,
    Field(ge=0, le=MAX_C0, description="What a consultation costs, in units of one wrong answer.", examples=[0.1]),
]
Price = Annotated[float, Field(ge=0, le=1e9, description="What a consultation costs in money.", examples=[0.25])]
Share = Annotated[float, Field(ge=0, le=1)]
Period = Literal["hour", "day", "month"]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)


class Cap(_Strict):
    """At most `count` consultations, audits included, in each UTC calendar period."""

    count: int = Field(ge=0, le=10**12, examples=[16000])
    per: Period = Field(examples=["month"])
    pace: Literal["even", "none"] = "even"


class Policy(_Strict):
    c0: C0
    price: Price = 0.0
    max_deferral_rate: Share | None = None
    max_consultations: Cap | None = None
    audit_rate: Share = 0.0


class PolicyVersion(NamedTuple):
    version: int
    created_at: int
    author: str
    policy: Policy
