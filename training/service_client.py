"""A replay's use of the client, with errors that say what to do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import orjson

from deferral_client import Client, ClientError, Decision, NoReplyError, ServiceError
from model_store.errors import DeferralError
from model_store.inputs.kind import Body

PATIENCE_SECONDS = 60
_MODEL_FIELDS = {"name", "version", "classes", "input", "recipe", "fitted_expert"}


def connect(url: httpx.URL) -> Client:
    try:
        return Client(str(url), timeout=PATIENCE_SECONDS, retry_seconds=PATIENCE_SECONDS)
    except ValueError as error:
        raise DeferralError(str(error)) from error


@contextmanager
def explained(about: str = "") -> Iterator[None]:
    try:
        yield
    except NoReplyError as error:
        raise DeferralError(f"{about}{error}; start it with `deferral serve`, or pass --url") from error
    except ServiceError as error:
        needs_key = error.status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN)
        advice = "put an admin's API key in DEFERRAL_KEY" if needs_key else error.detail
        raise DeferralError(f"{about}the service replied {error.status}: {advice}") from error
    except ClientError as error:
        raise DeferralError(f"{about}{error}; check --url") from error


def served_model(client: Client) -> dict[str, Any]:
    if not (served := client.model()).keys() >= _MODEL_FIELDS:
        raise ClientError("GET /model didn't reply as a Deferral service does")
    return served


def readable_policy(client: Client, *, needed: bool) -> dict[str, Any] | None:
    """Returns the service's policy, or None if the key may not read it and it isn't `needed`."""
    try:
        return client.policy()
    except ServiceError as error:
        if needed or error.status != httpx.codes.FORBIDDEN:
            raise
        return None


def predict(client: Client, body: Body) -> Decision:
    is_json = body.media_type == "application/json"
    return client.predict(**orjson.loads(body.content)) if is_json else client.predict(image=body.content)


def answer_case(client: Client, decision_id: str, label_of: Callable[[str], str | None], turn: int) -> bool:
    """Answers a case as its expert. Returns False if none is open, a reviewer has it, or there is no label."""
    try:
        # No reviewer may answer two steps of a chain, so each later turn is played under another name.
        case = client.claim(reviewer=f"replay-{turn + 1}" if turn else "replay", id=decision_id)
    except ServiceError as error:
        if error.status != httpx.codes.CONFLICT:
            raise
        return False
    if case is None:
        return False
    if (label := label_of(case.expert)) is None:
        client.release(case)
        return False
    client.answer(case, label)
    return True
