"""The errors that the clients raise."""

from typing import Any


class ClientError(Exception):
    """The base of this package's errors, and itself the error for a reply that isn't a Deferral service's."""


class NoReplyError(ClientError):
    """No reply came, so the service may or may not have acted."""


class ServiceError(ClientError):
    """The service refused a request, or one input of a batch. `problem` is all that it said."""

    def __init__(self, status: int, problem: dict[str, Any], retry_after: float | None = None) -> None:
        super().__init__(status, problem, retry_after)
        self.status, self.problem, self.retry_after = status, problem, retry_after
        self.detail: str = problem.get("detail", "")
        self.reason: str | None = problem.get("reason")

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class WebhookError(ClientError):
    """A webhook's request can't be shown to come from the service."""
