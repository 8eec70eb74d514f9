"""The clients' methods, each as the requests that it makes and the reading of their replies."""

import base64
import math
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from numbers import Real
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import httpx

from deferral_client.errors import ServiceError
from deferral_client.exchange import ApiRequest, Call, without_none
from deferral_client.replies import Case, Decision, read

# Shorter than the minute after which gateways commonly give up on a reply.
_POLL_SECONDS = 25
_TRUTHS_AT_ONCE = 1000


class Input(TypedDict, total=False):
    """One input: an image, a text, features or scores, or else scores with features."""

    image: bytes
    text: str
    features: Mapping[str, Any]
    scores: Mapping[str, float]
    reference: str | int | None
    context: Mapping[str, Any] | None


def predict(
    *,
    c0: float | None = None,
    top: int | None = None,
    dry_run: bool = False,
    idempotency_key: str | None = None,
    **input: Unpack[Input],
) -> Call[Decision]:
    """Returns the model's answer, or a deferral. However often it is retried, it makes one decision."""
    query: dict[str, Any] = {"c0": c0, "top": top, "dry_run": dry_run or None}
    body: bytes | dict[str, Any]
    if without_none(**input).keys() - {"reference"} == {"image"}:  # Bare, it is a quarter smaller.
        body, query = input["image"], query | {"reference": input.get("reference")}
    else:
        body = _document(input)
    return read(Decision, (yield ApiRequest("POST", "/predict", body, query, _key_or_new(idempotency_key))).json())


def predict_batch(
    inputs: Iterable[Input],
    *,
    c0: float | None = None,
    top: int | None = None,
    dry_run: bool = False,
    idempotency_key: str | None = None,
) -> Call[list[Decision | ServiceError]]:
    """Returns the decision of each of up to 256 inputs, or why it has none, in order."""
    body, query = {"inputs": [_document(each) for each in inputs]}, {"c0": c0, "top": top, "dry_run": dry_run or None}
    if not body["inputs"]:
        return []
    reply = yield ApiRequest(
        "POST", "/predict/batch", body, query, _key_or_new(idempotency_key), is_unfinished=_has_a_503
    )
    return [_decision_or_error(each) for each in reply.json()["results"]]


def decision(decision_id: str) -> Call[Decision]:
    """Returns a decision as it stands now."""
    return read(Decision, (yield ApiRequest("GET", _route("decisions", decision_id))).json())


def wait(decision: Decision | str, *, seconds: float) -> Call[Decision]:
    """Returns a decision once it is no longer pending, or as it is after `seconds`, so look at its status."""
    if isinstance(decision, Decision) and decision.status != "pending":
        return decision
    deadline = time.monotonic() + seconds
    while True:
        poll = round(min(max(deadline - time.monotonic(), 0), _POLL_SECONDS), 3)
        reply = yield ApiRequest("GET", _route("decisions", decision), query={"wait": poll}, waits=poll)
        latest = read(Decision, reply.json())
        if latest.status != "pending" or time.monotonic() >= deadline:
            return latest


def set_truth(decision: Decision | str, label: str, *, final_label: str | None = None) -> Call[Decision]:
    """Records the true label. `final_label` is the answer of your own expert, to a deferral left `unanswered`."""
    body = without_none(label=label, final_label=final_label)
    return read(Decision, (yield ApiRequest("PUT", _route("decisions", decision, "truth"), body)).json())


def set_truths(by_reference: Mapping[str, str]) -> Call[dict[str, list[str] | ServiceError]]:
    """Records true labels. Returns, for each reference, the ids of the decisions that got one, or why none did."""
    entries = [{"reference": reference, "label": label} for reference, label in by_reference.items()]
    results: list[dict[str, Any]] = []
    for start in range(0, len(entries), _TRUTHS_AT_ONCE):
        reply = yield ApiRequest("POST", "/decisions/truth", {"truths": entries[start : start + _TRUTHS_AT_ONCE]})
        results += reply.json()["results"]
    outcomes = (each["ids"] if "ids" in each else ServiceError(each["status"], each) for each in results)
    return dict(zip(by_reference, outcomes, strict=True))


def erase(
    *,
    ids: Iterable[str] | None = None,
    references: Iterable[str | int] | None = None,
    reference_prefix: str | None = None,
    dry_run: bool = False,
) -> Call[dict[str, Any]]:
    """Removes the inputs, contexts, notes and references of the decisions that one of the filters finds, for good."""
    if isinstance(ids, str) or isinstance(references, str):  # Each of its characters would be taken for one.
        raise TypeError("ids and references take a list, not a string")
    lists = {name: list(each) for name, each in without_none(ids=ids, references=references).items()}
    body = lists | without_none(reference_prefix=reference_prefix, dry_run=dry_run)
    return {**(yield ApiRequest("POST", "/decisions/erase", body)).json()}


def model() -> Call[dict[str, Any]]:
    """Returns the served bundle's version, classes, input and experts."""
    return {**(yield ApiRequest("GET", "/model")).json()}


def stats() -> Call[dict[str, Any]]:
    """Returns the ledger's figures."""
    return {**(yield ApiRequest("GET", "/stats")).json()}


def policy() -> Call[dict[str, Any]]:
    """Returns the policy in force."""
    return {**(yield ApiRequest("GET", "/policy")).json()}


def change_policy(*, if_version: int | None = None, **changes: Any) -> Call[dict[str, Any]]:
    """Changes the given fields of the policy, where None clears one. Gets 409 if `if_version` isn't in force."""
    return {**(yield ApiRequest("PATCH", "/policy", changes, {"if_version": if_version}, repeatable=False)).json()}


def preview_policy(**changes: Any) -> Call[dict[str, Any]]:
    """Returns what these changes would have done to recent traffic."""
    return {**(yield ApiRequest("POST", "/policy/preview", changes)).json()}


def roll_back_policy(version: int) -> Call[dict[str, Any]]:
    """Puts an earlier version's values in force."""
    return {**(yield ApiRequest("POST", "/policy/rollback", {"version": version}, repeatable=False)).json()}


def queue(*, expert: str | None = None) -> Call[dict[str, Any]]:
    """Returns the classes, and how many cases are open and taken."""
    return {**(yield ApiRequest("GET", "/reviews/queue", query={"expert": expert})).json()}


def claim(
    *, reviewer: str | None = None, expert: str | None = None, id: str | None = None, skipped: bool = False
) -> Call[Case | None]:
    """Claims the next free case, if there is one. `reviewer` is your name, for a service that has no keys."""
    body = without_none(reviewer=reviewer, expert=expert, id=id, skipped=skipped)
    reply = yield ApiRequest("POST", "/reviews/claim", body, repeatable=False)
    return None if reply.status_code == httpx.codes.NO_CONTENT else read(Case, reply.json())


def case_input(case: Case) -> Call[bytes | dict[str, Any]]:
    """Returns a case's input: a PNG or a JPEG, or else a dict with `text` or `features`."""
    reply = yield ApiRequest("GET", _route("reviews", case, "input"))
    return reply.content if reply.headers["content-type"].startswith("image/") else {**reply.json()}


def answer(case: Case, label: str, *, note: str | None = None) -> Call[None]:
    """Ends the case with this label."""
    yield _review_request(case, "answer", label=label, note=note)


def correct(case: Case, label: str, *, note: str | None = None) -> Call[None]:
    """Replaces the answer that you gave."""
    yield _review_request(case, "correct", label=label, note=note)


def mark_unanswerable(case: Case, *, note: str | None = None) -> Call[None]:
    """Ends the case with no answer."""
    yield _review_request(case, "unanswerable", note=note)


def renew(case: Case) -> Call[Case]:
    """Starts the lease's time again."""
    return read(Case, case.raw | (yield _review_request(case, "renew")).json())


def release(case: Case) -> Call[None]:
    """Hands the case back, for anyone to claim."""
    yield _review_request(case, "release")


def skip(case: Case, *, note: str | None = None) -> Call[None]:
    """Hands the case back, for someone else."""
    yield _review_request(case, "skip", note=note)


def cancel_cases(
    *,
    ids: Iterable[str] | None = None,
    reference: str | int | None = None,
    expert: str | None = None,
    model_version: int | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    all: bool = False,
    dry_run: bool = False,
) -> Call[int]:
    """Ends the open cases that meet every filter, as fallbacks, and counts them. With no filter, pass `all`."""
    body = without_none(reference=reference, expert=expert, model_version=model_version, all=all, dry_run=dry_run)
    body |= without_none(
        ids=None if ids is None else list(ids), since=since and since.isoformat(), until=until and until.isoformat()
    )
    return int((yield ApiRequest("POST", "/reviews/cancel", body, repeatable=dry_run)).json()["cancelled"])


def _review_request(case: Case, name: str, **values: str | None) -> ApiRequest:
    return ApiRequest("POST", _route("reviews", case, name), without_none(lease=case.lease, **values))


def _route(collection: str, item: Decision | Case | str, *rest: str) -> str:
    # Dots too, or an id of ".." would be read as a step up the path.
    item_id = quote(item if isinstance(item, str) else item.id, safe="").replace(".", "%2E")
    return "/".join(["", collection, item_id, *rest])


def _key_or_new(idempotency_key: str | None) -> str:
    return uuid.uuid4().hex if idempotency_key is None else idempotency_key


def _document(input: Input) -> dict[str, Any]:
    document = without_none(**input)
    if "image" in document:
        document["image"] = base64.b64encode(document["image"]).decode()
    if "features" in document:
        document["features"] = {name: _nan_as_none(each) for name, each in document["features"].items()}
    return document


def _nan_as_none(value: Any) -> object:
    """Returns None for NaN, which is how NumPy and pandas spell a missing value."""
    # The test for Real is slow, so the usual types are ruled in or out first.
    is_real = isinstance(value, float) or (not isinstance(value, str | int) and isinstance(value, Real))
    return None if is_real and math.isnan(value) else value


def _has_a_503(reply: httpx.Response) -> bool:
    with suppress(KeyError, TypeError, ValueError):
        return any(each["status"] == httpx.codes.SERVICE_UNAVAILABLE for each in reply.json()["results"])
    return False


def _decision_or_error(result: dict[str, Any]) -> Decision | ServiceError:
    return ServiceError(result["status"], result) if isinstance(result["status"], int) else read(Decision, result)
