"""A proxy's upstream as the expert.

It is asked with the caller's own request and key, which only the proxy's entrance has. So the entrance makes the call,
and this allows it and bills it.
"""

import logging

from pydantic import Field

from model_store.inputs import Input
from model_store.remote.answers import Answer, ExpertError, Journal, Quote, UnusableAnswerError
from model_store.remote.chat_errors import failure_in
from model_store.remote.client import value_at
from model_store.remote.token_costs import OUTPUT_TOKENS, CostEstimator, PaidByToken, PromptSize, TokenPrices
from service.accounting.consultation import UPSTREAM
from service.experts.protocol import Expert, ExpertResources, Referral
from service.policy.team import Handover

log = logging.getLogger(__name__)

# A stop waits this long for calls, and the usual drain on top.
_STOP_SECONDS = 45
# A worker renews its hold while a call lasts, so a killed one's is billed after this long.
_HOLD_SECONDS = 60


class UpstreamOptions(PaidByToken):
    address: str
    concurrency: int = Field(10**9, ge=1)  # The app made these calls at once before it had a proxy.

    @property
    def patience_seconds(self) -> float:
        return _HOLD_SECONDS

    @property
    def longest_wait_seconds(self) -> float:
        return _STOP_SECONDS


class UpstreamExpert(Expert):
    kind, handover, times_its_calls = UPSTREAM, Handover.IN_REPLY, True
    Options = UpstreamOptions

    def __init__(self, options: UpstreamOptions, resources: ExpertResources) -> None:
        self.name = options.address
        self._estimator = CostEstimator(options.price_per_million or TokenPrices(input=0, output=0), OUTPUT_TOKENS)
        # A cap first sees a request with this limit, and then with its own. So one large limit holds no other back.
        self._least_limit: int | None = None
        self._has_warned = False

    def quote(self, asked: Input | None) -> Quote:
        return self._estimator.quote(None if asked is None else PromptSize.of(asked), self._least_limit or 1)

    async def ask(self, referral: Referral) -> Answer:
        call, journal, size = referral.call, referral.journal, PromptSize.of(referral.input)
        assert journal is not None
        if call is None or call.ended.done():
            raise ExpertError("the upstream is asked only with a caller's own request to /v1/chat/completions")
        self._estimator.set_fixed_part(call.prompt)
        limit = call.output_limit or OUTPUT_TOKENS
        self._least_limit = min(self._least_limit or limit, limit)
        await journal.sending(self._estimator.quote(size, limit))
        call.allowed.set_result(referral.key)
        if isinstance(ended := await call.ended, ExpertError):
            raise _failed(ended, journal, lost=ended.lost)
        if failure := failure_in(ended.reply, b""):
            raise _failed(failure, journal, lost=failure.lost or ended.reply.succeeded)
        usage = self._estimator.usage(value_at(ended.reply.document, "usage"), size, limit)
        if usage is None and not self._has_warned:
            self._has_warned = True
            log.warning(
                "a reply counted no tokens, so its cost is estimated; a stream needs stream_options.include_usage"
            )
        if ended.label is None:
            raise UnusableAnswerError("its answer is not one of the task's classes", usage)
        return Answer(ended.label, usage)


def _failed(failure: ExpertError, journal: Journal, *, lost: bool) -> ExpertError:
    """Returns the failure as one that isn't `broken`: one caller's bad key must keep no other from the provider."""
    if not lost:
        journal.refused()
    return ExpertError(str(failure), lost=lost)
