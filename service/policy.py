"""The policy: what an operator can change while the service runs."""

from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from model_store.rule import MAX_C0

C0 = Annotated[
    float,
    Field(ge=0, le=MAX_C0, description="What a consultation costs, in units of one wrong answer.", examples=[0.1]),
]


class Policy(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, strict=True)

    c0: C0


class PolicyVersion(NamedTuple):
    version: int
    created_at: int
    author: str
    policy: Policy
