"""The meaning of a chat server's errors: whose fault each is, and whether another call could do better.

Providers agree on neither the status nor the place. A server's own message is never passed on, since it may quote the
key or the input.
"""

import re
from collections.abc import Iterator
from typing import Any

import httpx

from model_store.remote.answers import AccountError, BusyError, ExpertError, QuotaError
from model_store.remote.client import GATEWAY_TIMEOUTS, RemoteReply, value_at

_CODE = re.compile(r"[A-Za-z_.]{1,40}")
_DELAY = re.compile(r"(\d{1,9}(?:\.\d+)?)s")
_LONGEST_MESSAGE = 2000

_NO_CREDIT = (
    *("insufficient_quota", "enforced_spend_limit_reached", "budget_exceeded", "billing_error"),
    *("billing_hard_limit_reached", "credit balance is too low", "api usage limits", "budget has been exceeded"),
)
# The last is LiteLLM's reply to any key but its master key, when it has no database to look one up in.
_BAD_KEY = (
    *("api_key_invalid", "invalid_api_key", "authentication_error"),
    *("api key not valid", "api key expired", "no_db_connection"),
)
_NO_MODEL = ("model_not_found", "invalid model name", "is not a valid model")
_FILTERED = ("content_filter", "content_policy", "invalid_prompt", "input was flagged")
_TOO_LONG = (
    *("context_length", "context length", "context size", "context window", "prompt is too long"),
    "request too large",  # OpenAI's 429 for more tokens than a minute allows, which no wait cures.
)
_OVERLOADED = (429, 503, 529)
# The fields that a request can do without, and the words in which servers refuse each.
_FIELDS = {
    "max_tokens": ("max_completion_tokens",),
    "temperature": ("temperature",),
    "response_format": ("response_format", "schema"),
}


class FieldRefusedError(ExpertError):
    def __init__(self, cause: str, field: str) -> None:
        super().__init__(f"{cause}: it doesn't take this {field}")
        self.field = field


def failure_in(reply: RemoteReply, sent: bytes) -> ExpertError | None:
    """Returns the error that a reply stands for, or None for a completion. `sent` is the messages that it answers."""
    document = value_at(reply.document, "0") if isinstance(reply.document, list) else reply.document
    error = value_at(document, "error") or value_at(document, "choices.0.error")
    has_tokens = any(value_at(document, f"usage.{name}_tokens") for name in ("prompt", "completion", "total"))
    if not reply.succeeded:
        failure = _classify(reply, reply.status, error or document, sent, f"it replied with status {reply.status}")
    elif error or value_at(document, "choices.0.finish_reason") == "error":
        code = str(value_at(error, "code"))
        status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else 500
        failure = _classify(reply, status, error, sent, f"the server failed, with an error {status} under status 200")
    elif has_tokens or isinstance(value_at(reply.document, "choices.0"), dict):  # A blocked prompt may get no choice.
        return None
    else:
        return ExpertError("its reply is not a chat completion; check its url", broken=True)
    failure.lost |= has_tokens  # What a provider has counted, it may bill.
    return failure


def _classify(reply: RemoteReply, status: int, error: Any, sent: bytes, what: str) -> ExpertError:
    codes = [
        value_at(error, "code"),
        value_at(error, "param"),
        *_details(error, "reason"),
        value_at(error, "details.error_code"),
    ]
    shown = [each for each in codes if isinstance(each, str) and _CODE.fullmatch(each)]
    cause = f"{what} ({', '.join(shown)})" if shown else what
    named = " ".join([*shown, str(value_at(error, "type"))]).lower()
    message = str(value_at(error, "message") or value_at(error, "detail") or error)[:_LONGEST_MESSAGE].lower()

    def says(phrases: tuple[str, ...]) -> bool:
        """Returns whether the error has a phrase of its own. One quoted from the input mustn't stop every call."""
        return any(each in named or (each in message and each.encode() not in sent.lower()) for each in phrases)

    if says(_FILTERED):
        return ExpertError(f"{cause}: its filter refused this input")
    if says(_TOO_LONG):
        return ExpertError(f"{cause}: this input and max_tokens are more than the model takes")
    if says(("json_validate_failed", "generated json")):
        return ExpertError(f"{cause}: its answer to this input didn't fit the schema", lost=True)
    if status == 402 or says(_NO_CREDIT):
        return QuotaError(f"{cause}: the account's credit or quota is spent")
    if status == 401 or says(_BAD_KEY):
        return AccountError(f"{cause}: the key was refused")
    if status == 404 or says(_NO_MODEL):
        return AccountError(f"{cause}: it has no such model or route; check model and url")
    if status in (408, 409, 429) or httpx.codes.is_server_error(status):
        delays = (_DELAY.fullmatch(each) for each in _details(error, "retryDelay"))
        wait = next((float(each[1]) for each in delays if each), reply.wait)
        return BusyError(cause, wait, overloaded=status in _OVERLOADED, lost=status in GATEWAY_TIMEOUTS)
    for field, phrases in _FIELDS.items():
        if status in (400, 422) and (value_at(error, "param") == field or says(phrases)):
            return FieldRefusedError(cause, field)
    # A firewall refuses some texts with 403.
    return ExpertError(cause) if status == 403 else reply._replace(status=status).refusal(cause)


def _details(error: Any, name: str) -> Iterator[str]:
    """Yields a field of each of an error's details, which Google gives as a list."""
    details = value_at(error, "details")
    for each in details if isinstance(details, list) else ():
        if isinstance(value := value_at(each, name), str):
            yield value
