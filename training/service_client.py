"""The calls that a replay makes to a running service, with errors that say what to do."""

import os
import time
from typing import Any

import httpx

from model_store.errors import DeferralError
from model_store.inputs import RawInput
from training.threaded_http import PoolPerThread

_PATIENCE_SECONDS = 60


class ServiceClient:
    """Threads may share one."""

    def __init__(self, url: httpx.URL) -> None:
        key = os.environ.get("DEFERRAL_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise DeferralError("DEFERRAL_KEY has characters that no API key has")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        transport = PoolPerThread(trust_env=True)
        self._http = httpx.Client(base_url=url, headers=headers, timeout=_PATIENCE_SECONDS, transport=transport)

    def close(self) -> None:
        self._http.close()

    def model(self) -> dict[str, Any]:
        return _document(self._call("GET", "/model"), "name", "version", "classes", "input", "recipe", "fitted_expert")

    def audits(self) -> bool:
        return bool(_document(self._call("GET", "/policy"), "audit_rate")["audit_rate"])

    def predict(self, raw: RawInput) -> dict[str, Any]:
        content = {"content": raw} if isinstance(raw, bytes) else {"json": {"features": raw}}
        return _document(self._call("POST", "/predict", **content), "decision")

    def answer(self, decision_id: str, label: str, reviewer: str) -> bool:
        """False if the decision has no open case, or a reviewer got to it first."""
        claim = self._call("POST", "/reviews/claim", json={"reviewer": reviewer, "id": decision_id})
        if claim.status_code in (httpx.codes.NO_CONTENT, httpx.codes.CONFLICT):
            return False
        answer = {"lease": _document(claim, "lease")["lease"], "label": label}
        _document(self._call("POST", f"/reviews/{decision_id}/answer", json=answer))
        return True

    def tell_truth(self, decision_id: str, label: str, final_label: str | None) -> None:
        truth = {"label": label, "final_label": final_label}
        _document(self._call("PUT", f"/decisions/{decision_id}/truth", json=truth))

    def _call(self, method: str, route: str, **content: Any) -> httpx.Response:
        """Waits out a busy service, for as long as it asks each time."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                response = self._http.request(method, route, **content)
            except httpx.HTTPError as error:
                problem = f"no reply from the service at {self._http.base_url} ({error})"
                raise DeferralError(f"{problem}; start it with `python -m service`, or pass --url") from error
            asked = response.headers.get("Retry-After", "")
            pause = int(asked) if asked.isdecimal() else 1
            if response.status_code != httpx.codes.SERVICE_UNAVAILABLE or time.monotonic() + pause > deadline:
                return response
            time.sleep(pause)


def _document(response: httpx.Response, *fields: str) -> dict[str, Any]:
    request = f"{response.request.method} {response.request.url}"
    try:
        document = dict(response.json())
    except (ValueError, TypeError):
        document = {}
    if response.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        raise DeferralError(f"{request} got {response.status_code}: put an admin's API key in DEFERRAL_KEY")
    if not response.is_success:
        raise DeferralError(f"{request} got {response.status_code}: {document.get('detail', response.reason_phrase)}")
    if not document.keys() >= set(fields):
        raise DeferralError(f"{request} didn't reply as a Deferral service does; check --url")
    return document
