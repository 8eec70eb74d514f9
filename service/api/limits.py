"""The checks of a client's quota on a request: its lowest c0, and its rate of inputs."""

import asyncio
import math
import time

from model_store.errors import InputTooLargeError
from service.errors import ForbiddenError, TooFastError
from service.ledger import Ledger, keys
from service.ledger.keys import Quota
from service.scheduling.clock import SECOND

_MINUTE_SECONDS = 60
# A worker takes a tenth of a second's inputs at once, so that a fast client doesn't cost a write for each request.
_SHARES_OF_A_MINUTE = 600


class Limits:
    """One client's quota, as one worker enforces it. The rate is counted in the ledger, so it holds across replicas."""

    def __init__(self, ledger: Ledger, client: str, quota: Quota) -> None:
        self._ledger, self._client, self.quota = ledger, client, quota
        self._taking = asyncio.Lock()
        self._reserved = 0
        self._repaid_at = -math.inf  # Others can only have made it later, so a refusal needn't ask the ledger.

    def check_c0(self, c0: float | None) -> None:
        if c0 is not None and self.quota.min_c0 is not None and c0 < self.quota.min_c0:
            raise ForbiddenError(f"this key may not set c0 below {self.quota.min_c0}", reason="c0_too_low")

    def check_rate(self, inputs: int) -> None:
        """Refuses inputs that are already known to exceed the rate, and counts nothing."""
        rate = self.quota.inputs_per_minute
        if rate is None or inputs <= self._reserved:
            return
        if inputs > rate:
            raise InputTooLargeError(f"the batch is longer than the {rate:,} inputs a minute that this key may send")
        if self._seconds_until(inputs, rate) > 0:
            raise self._refusal(inputs, rate)

    async def admit(self, inputs: int) -> None:
        """Counts these inputs against the rate, or refuses them all."""
        if (rate := self.quota.inputs_per_minute) is None:
            return
        async with self._taking:
            self.check_rate(inputs)
            if (lacking := inputs - self._reserved) > 0:
                taken, owed = await asyncio.to_thread(self._take, rate, lacking)
                self._reserved, self._repaid_at = self._reserved + taken, time.monotonic() + owed / SECOND
                if not taken:
                    raise self._refusal(inputs, rate)
            self._reserved -= inputs

    def _take(self, rate: int, least: int) -> tuple[int, float]:
        with self._ledger.optimistic() as transaction:
            return keys.take_inputs(transaction, self._client, rate, least, max(least, rate // _SHARES_OF_A_MINUTE))

    def _seconds_until(self, inputs: int, rate: int) -> float:
        # Whole shares, or a client far over its rate would cost a write for each input that it earns.
        wanted = max(inputs - self._reserved, rate // _SHARES_OF_A_MINUTE)
        return self._repaid_at - time.monotonic() - _MINUTE_SECONDS * (1 - wanted / rate)

    def _refusal(self, inputs: int, rate: int) -> TooFastError:
        return TooFastError(f"this key may send {rate:,} inputs a minute", self._seconds_until(inputs, rate))
