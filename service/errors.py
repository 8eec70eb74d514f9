"""The errors that a request can fail with, each with its HTTP status."""

import math
from collections.abc import Mapping
from typing import ClassVar

from model_store.errors import DeferralError


class RequestError(DeferralError):
    """A failure that becomes a problem document. Its `members` go into that, for a program to read."""

    status: ClassVar[int]
    headers: Mapping[str, str] = {}

    def __init__(self, detail: str, **members: str) -> None:
        super().__init__(detail)
        self.members = members


class MalformedError(RequestError):
    status = 400


class UnauthorizedError(RequestError):
    status = 401
    headers: Mapping[str, str] = {"WWW-Authenticate": "Bearer"}


class ForbiddenError(RequestError):
    status = 403


class NotFoundError(RequestError):
    status = 404


class ConflictError(RequestError):
    status = 409


class InvalidError(RequestError):
    status = 422


class TooFastError(RequestError):
    status = 429

    def __init__(self, detail: str, seconds: float) -> None:
        super().__init__(detail, reason="too_fast")
        self.headers = {"Retry-After": str(max(1, math.ceil(seconds)))}


class NoAnswerError(RequestError):
    """A limit keeps a proxy's request from the upstream, and the model has learnt nothing yet."""

    status = 429
    headers: Mapping[str, str] = {"X-Should-Retry": "false"}  # OpenAI's clients obey it.

    def __init__(self, reason: str) -> None:
        detail = f"Deferral's policy keeps this request from the upstream ({reason}), and its model has no answer yet"
        super().__init__(detail, reason=reason)


class UpstreamError(RequestError):
    status = 502


class UpstreamTimeoutError(UpstreamError):
    status = 504


class ModelError(RequestError):
    """The model couldn't score an input that was valid."""

    status = 500


class UnavailableError(RequestError):
    """A passing failure: nothing was done, and the same request may work shortly."""

    status = 503
    headers: Mapping[str, str] = {"Retry-After": "1"}


class NewerPolicyError(UnavailableError):
    """A stored policy sets a field that this release doesn't know."""


class OvertakenError(UnavailableError):
    """Another writer took what a transaction counted on, so nothing was done. Starting again sees that."""

    def __init__(self) -> None:
        super().__init__("other requests kept getting there first; send this one again")


class WouldWaitError(Exception):
    """Work on the event loop didn't get its turn at the ledger soon enough, so nothing was done."""
