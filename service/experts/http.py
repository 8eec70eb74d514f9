"""Another HTTP service: a second Deferral, or anything that replies with JSON."""

import asyncio
from typing import Any

import httpx
import orjson

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.inputs.image import open_image
from service.admission import Admission
from service.classes import Classes
from service.clock import MINUTE, SECOND
from service.errors import InvalidError, UnavailableError
from service.experts.breaker import Breaker
from service.experts.protocol import Expert, ExpertError, Handover
from service.scoring import Scored
from service.settings import Settings

_MAX_REPLY_BYTES = 4 * 2**20
# These refuse one input, and say nothing of the expert's health.
_ABOUT_THE_INPUT = (400, 413, 415, 422)


class HttpExpert(Expert):
    kind = "http"
    handover = Handover.IN_REPLY

    def __init__(self, served: Bundle, settings: Settings) -> None:
        self._url = _checked(settings.expert)
        # It is shown to clients and stored, so a password, or a token in the path or the query, stays out of it.
        self.name = f"{self._url.scheme}://{self._url.netloc.decode()}"
        self.abandoned_after = round(settings.expert_timeout_seconds * SECOND) + MINUTE
        self._classes = Classes(served.manifest.classes)
        self._settings = settings
        self._breaker = Breaker(settings.expert_pause_seconds)
        self._slots = asyncio.Semaphore(max(1, settings.expert_concurrency // settings.worker_count))
        self._admission = Admission(settings.max_waiting, settings.expert_timeout_seconds, "the expert")
        self._client = httpx.AsyncClient(
            headers=settings.expert_headers, timeout=None, limits=httpx.Limits(max_connections=None)
        )

    async def consult(self, decision_id: str, scored: Scored) -> str:
        seconds, started = self._settings.expert_timeout_seconds, asyncio.get_running_loop().time()
        try:
            # A call keeps at least half the time. With less, a burst would make a healthy expert look dead.
            with self._admission.place():
                await asyncio.wait_for(self._slots.acquire(), seconds / 2)
        except (UnavailableError, TimeoutError):
            raise ExpertError("too many inputs are waiting for it") from None
        try:
            if not self._breaker.allows():
                raise ExpertError("it keeps failing, so it isn't being called for now")
            async with asyncio.timeout_at(started + seconds):
                return self._label(await self._call(decision_id, scored))
        except (httpx.HTTPError, TimeoutError) as error:
            self._breaker.record(alive=False)
            raise ExpertError(f"no reply ({type(error).__name__})") from error
        finally:
            self._slots.release()

    async def close(self) -> None:
        await self._client.aclose()

    async def _call(self, decision_id: str, scored: Scored) -> bytearray:
        if isinstance(scored.raw, bytes):
            kind = (await asyncio.to_thread(open_image, scored.raw)).format or ""
            body, media_type = scored.raw, "image/jpeg" if kind == "MPO" else f"image/{kind.lower()}"
        else:
            body, media_type = orjson.dumps({"features": scored.raw}), "application/json"
        headers = {"content-type": self._client.headers.get("content-type", media_type), "idempotency-key": decision_id}
        reply = bytearray()
        async with self._client.stream("POST", self._url, content=body, headers=headers) as response:
            async for chunk in response.aiter_bytes():
                reply += chunk
                if len(reply) > _MAX_REPLY_BYTES:
                    raise ExpertError(f"its reply is over {_MAX_REPLY_BYTES:,} bytes")
        self._breaker.record(alive=response.is_success or response.status_code in _ABOUT_THE_INPUT)
        if not response.is_success:
            raise ExpertError(f"it replied with status {response.status_code}")
        return reply

    def _label(self, reply: bytearray) -> str:
        path = self._settings.expert_label_path
        try:
            value: Any = orjson.loads(reply)
            if isinstance(value, dict) and value.get("answered_by") == "fallback":
                raise ExpertError("it is another Deferral, and gave a fallback rather than an answer")
            for step in filter(None, path.split(".")):
                value = value[int(step) if isinstance(value, list) else step]
        except (ValueError, LookupError, TypeError):
            value = None
        if not isinstance(value, str | int | float):
            raise ExpertError(f"its reply isn't JSON with a label at {path!r} (--expert-label-path)")
        try:
            return self._classes.named(str(value))
        except InvalidError as error:
            raise ExpertError(str(error)) from error


def _checked(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host:
        raise DeferralError("--expert is not a valid URL; write it as http://HOST:PORT/predict")
    return url
