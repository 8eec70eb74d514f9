"""The answers, errors and options that experts of every kind share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, Field

from model_store.errors import DeferralError


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int
    money: float = 0.0


class Answer(NamedTuple):
    label: str  # One of the model's classes.
    usage: Usage | None = None


class Quote(NamedTuple):
    """The money that one call will cost: most likely, and at most."""

    estimate: float = 0.0
    worst_case: float = 0.0

    def plus(self, price: float) -> "Quote":
        return Quote(self.estimate + price, self.worst_case + price)


class Journal(Protocol):
    """A record of the calls in one consultation, since each may end up on the provider's bill."""

    async def sending(self, quote: Quote) -> None:
        """Records a call before it is sent. An ExpertError keeps it from being sent."""

    def refused(self) -> None:
        """Records that the last call is known to have cost nothing."""


class ExpertError(DeferralError):
    """The expert gave no usable answer. It is `broken` if it would fail on other inputs too.

    A call is `lost` if the expert may have done the work, and billed it, without our hearing.
    """

    def __init__(self, cause: str, *, broken: bool = False, lost: bool = False) -> None:
        super().__init__(cause)
        self.broken, self.lost = broken, lost


class UnusableAnswerError(ExpertError):
    """The expert did the work and is paid for it, but its answer can't be used."""

    def __init__(self, cause: str, usage: Usage | None = None, *, broken: bool = False) -> None:
        super().__init__(cause, broken=broken)
        self.usage = usage


class BusyError(ExpertError):
    """The same call may work shortly: after `wait` seconds, if the server said."""

    def __init__(self, cause: str, wait: float | None = None, *, overloaded: bool = False, lost: bool = False) -> None:
        super().__init__(cause, broken=True, lost=lost)
        self.wait, self.holds_for_all = wait, overloaded or wait is not None


class AccountError(ExpertError):
    """No call will work until someone has changed a setting or the account."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, broken=True)


class QuotaError(AccountError):
    """The account has no credit left."""


class ExpertOptions(BaseModel):
    """The options that every kind of expert has. A kind adds its own, and may change these defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    timeout_seconds: float = Field(10, gt=0, le=3600)
    concurrency: int = Field(32, ge=1)
    pause_seconds: float = Field(10, gt=0)

    @property
    def patience_seconds(self) -> float | None:
        """The time after which a consultation that no worker has held counts as lost with its worker."""
        return self.timeout_seconds + 60

    @property
    def longest_wait_seconds(self) -> float:
        """The longest that an input may be expected to wait for its answer, and still be accepted."""
        return self.timeout_seconds

    @property
    def is_paid_by_use(self) -> bool:
        """Whether a call costs money beyond the policy's price."""
        return False

    @property
    def lacks_prices(self) -> bool:
        """Whether the expert may be paid by use, at prices that weren't given."""
        return False

    @property
    def bundles(self) -> Sequence[str]:
        """The references that must be opened before the workers start."""
        return ()
