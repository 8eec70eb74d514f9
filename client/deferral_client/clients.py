"""The two clients. They do the I/O, and each method is one of `calls`."""

import asyncio
import functools
import inspect
import os
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast, get_args

import httpx

from deferral_client import calls
from deferral_client.exchange import ApiRequest, Call, Retries
from deferral_client.pools import PoolPerThread

P = ParamSpec("P")
T = TypeVar("T")

_LOCAL = "http://127.0.0.1:8000"


def _blocking(call: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(client: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        steps, outcome = client._retries.around(call(*arguments, **options)), None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            outcome = client._perform(step)

    return _with_signature(call, method)


def _awaited(call: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(client: "AsyncClient", /, *arguments: P.args, **options: P.kwargs) -> T:
        steps, outcome = client._retries.around(call(*arguments, **options)), None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            outcome = await client._perform(step)

    return _with_signature(call, method)


def _with_signature(call: Callable[..., object], method: T) -> T:
    """Gives a method its call's docstring and signature. help() and mocks would take its first parameter for `self`."""
    signature = inspect.signature(call)
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *signature.parameters.values()]
    functools.update_wrapper(cast(Any, method), call)
    result = get_args(signature.return_annotation)[-1]
    vars(method)["__signature__"] = signature.replace(parameters=parameters, return_annotation=result)
    return method


def _headers(key: str | None) -> dict[str, str]:
    secret = (os.environ.get("DEFERRAL_KEY", "") if key is None else key).strip()
    if not (secret.isascii() and secret.isprintable()):
        raise ValueError(f"{'DEFERRAL_KEY' if key is None else 'the key'} has characters that no API key has")
    return {"authorization": f"Bearer {secret}"} if secret else {}


class Client:
    """A blocking client of a Deferral service, which threads may share.

    With no `key` it uses DEFERRAL_KEY. `timeout` is in seconds, for each try.
    """

    def __init__(
        self, url: str = _LOCAL, key: str | None = None, *, timeout: float = 60, retry_seconds: float = 30
    ) -> None:
        self._http = httpx.Client(base_url=url, headers=_headers(key), transport=PoolPerThread(trust_env=True))
        self._timeout, self._retries = timeout, Retries(retry_seconds)

    predict = _blocking(calls.predict)
    predict_batch = _blocking(calls.predict_batch)
    decision = _blocking(calls.decision)
    wait = _blocking(calls.wait)
    set_truth = _blocking(calls.set_truth)
    set_truths = _blocking(calls.set_truths)
    erase = _blocking(calls.erase)
    model = _blocking(calls.model)
    stats = _blocking(calls.stats)
    policy = _blocking(calls.policy)
    change_policy = _blocking(calls.change_policy)
    preview_policy = _blocking(calls.preview_policy)
    roll_back_policy = _blocking(calls.roll_back_policy)
    queue = _blocking(calls.queue)
    claim = _blocking(calls.claim)
    case_input = _blocking(calls.case_input)
    answer = _blocking(calls.answer)
    correct = _blocking(calls.correct)
    mark_unanswerable = _blocking(calls.mark_unanswerable)
    renew = _blocking(calls.renew)
    release = _blocking(calls.release)
    skip = _blocking(calls.skip)
    cancel_cases = _blocking(calls.cancel_cases)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, step: ApiRequest | float) -> httpx.Response | httpx.RequestError | None:
        if not isinstance(step, ApiRequest):
            time.sleep(step)
            return None
        try:
            return self._http.send(step.built_by(self._http, self._timeout))
        except httpx.RequestError as error:
            return error


class AsyncClient:
    """A client for asyncio, with the same methods as Client."""

    def __init__(
        self, url: str = _LOCAL, key: str | None = None, *, timeout: float = 60, retry_seconds: float = 30
    ) -> None:
        # With a limit on connections, enough calls of `wait` would hold up every other.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
        self._http = httpx.AsyncClient(base_url=url, headers=_headers(key), limits=limits)
        self._timeout, self._retries = timeout, Retries(retry_seconds)

    predict = _awaited(calls.predict)
    predict_batch = _awaited(calls.predict_batch)
    decision = _awaited(calls.decision)
    wait = _awaited(calls.wait)
    set_truth = _awaited(calls.set_truth)
    set_truths = _awaited(calls.set_truths)
    erase = _awaited(calls.erase)
    model = _awaited(calls.model)
    stats = _awaited(calls.stats)
    policy = _awaited(calls.policy)
    change_policy = _awaited(calls.change_policy)
    preview_policy = _awaited(calls.preview_policy)
    roll_back_policy = _awaited(calls.roll_back_policy)
    queue = _awaited(calls.queue)
    claim = _awaited(calls.claim)
    case_input = _awaited(calls.case_input)
    answer = _awaited(calls.answer)
    correct = _awaited(calls.correct)
    mark_unanswerable = _awaited(calls.mark_unanswerable)
    renew = _awaited(calls.renew)
    release = _awaited(calls.release)
    skip = _awaited(calls.skip)
    cancel_cases = _awaited(calls.cancel_cases)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _perform(self, step: ApiRequest | float) -> httpx.Response | httpx.RequestError | None:
        if not isinstance(step, ApiRequest):
            await asyncio.sleep(step)
            return None
        try:
            return await self._http.send(step.built_by(self._http, self._timeout))
        except httpx.RequestError as error:
            return error
