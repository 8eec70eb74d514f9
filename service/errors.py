"""Why a request fails, each cause with its HTTP status."""

from typing import ClassVar

from model_store.errors import DeferralError


class RequestError(DeferralError):
    status: ClassVar[int]
    headers: ClassVar[dict[str, str]] = {}


class MalformedError(RequestError):
    status = 400


class UnauthorizedError(RequestError):
    status = 401
    headers: ClassVar[dict[str, str]] = {"WWW-Authenticate": "Bearer"}


class ForbiddenError(RequestError):
    status = 403


class NotFoundError(RequestError):
    status = 404


class ConflictError(RequestError):
    status = 409


class InvalidError(RequestError):
    status = 422


class ModelError(RequestError):
    """The model couldn't score an input that was valid."""

    status = 500


class UnavailableError(RequestError):
    """Nothing was done, and the same request may work shortly."""

    status = 503
    headers: ClassVar[dict[str, str]] = {"Retry-After": "1"}
