"""The entrance of `deferral proxy`. The task's requests go into the pipeline, and all else under /v1/ is relayed."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence
from contextlib import closing, suppress
from typing import Any

import httpx
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from model_store.errors import DeferralError, InputError
from model_store.inputs import Input
from model_store.remote.answers import ExpertError
from model_store.remote.client import RemoteReply, value_at
from service.api import problems
from service.api.callers import Caller
from service.api.predict.metadata import read_reference
from service.errors import NoAnswerError, TooFastError, UnavailableError, UpstreamError, UpstreamTimeoutError
from service.experts.guard import Breaker
from service.experts.protocol import CallEnding, UpstreamCall
from service.monitoring import metrics
from service.prediction.decide import Results
from service.prediction.pipeline import Pipeline
from service.prediction.question import Question, Terms
from service.proxy.completions import EVENT_STREAM, CompletionReader, completion
from service.proxy.exchange import DECISION_ID, REASON, SOURCE, Exchange, Upstream
from service.proxy.prompts import ChatQuestion, Relayed, read_request
from service.proxy.relays import RelayCounter
from service.proxy.tasks import Tasks
from service.scheduling.batching import unwrap

log = logging.getLogger(__name__)

# While the pipeline keeps failing, one request in each such pause tries it, and the rest needn't wait to be relayed.
_PAUSE_SECONDS = 1
# As for a misspelt model or a bad schema. The cure would be another prompt.
_PROMPT_AT_FAULT = (400, 404, 422)
_FAILED = Relayed.because("failed")


class Proxy:
    """ASGI application for the provider's routes, with what a worker keeps between their requests."""

    def __init__(
        self,
        pipeline: Pipeline,
        tasks: Tasks,
        upstream: Upstream,
        relays: RelayCounter,
        words: Sequence[str],
        *,
        ledger_seconds: float,
        timeout_seconds: float,
    ) -> None:
        self.pipeline, self.tasks, self.upstream, self.relays = pipeline, tasks, upstream, relays
        self.words, self.ledger_seconds, self._timeout_seconds = words, ledger_seconds, timeout_seconds
        self.breaker = Breaker(_PAUSE_SECONDS)
        # By task. After a forced tool some providers give `stop` and some `tool_calls`, and apps check for theirs.
        self.finish_reasons: dict[str, str] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = _ProxiedRequest(self, scope, receive, send)
        try:
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    await request.serve()
            except TimeoutError:
                raise UpstreamTimeoutError(f"the upstream took over {self._timeout_seconds:g} s") from None
        except Exception as error:
            problems.log_if_unforeseen(error)
            if isinstance(error, UpstreamError):
                log.warning("%s", error)
            if not request.has_begun_reply:  # Otherwise the server cuts the connection, and the caller can tell.
                await problems.response(error, scope["path"])(scope, receive, send)

    async def close(self) -> None:
        await self.relays.save()
        await self.upstream.close()


class _ProxiedRequest:
    """One request, from its body to the end of its reply and of any audit."""

    def __init__(self, proxy: Proxy, scope: Scope, receive: Receive, send: Send) -> None:
        self._proxy, self._scope, self._receive, self._send = proxy, scope, receive, send
        self._exchange = Exchange(proxy.upstream, scope, send)
        self._reader: CompletionReader | None = None
        self._was_answered = False

    @property
    def has_begun_reply(self) -> bool:
        return self._was_answered or self._exchange.has_begun_reply

    async def serve(self) -> None:
        self._exchange.body = body = await Request(self._scope, self._receive).body()
        asked = read_request(self._scope["method"], self._scope["path"], body, self._proxy.words)
        with closing(self._exchange):
            if relayed := asked if isinstance(asked, Relayed) else await self._serve_question(asked):
                self._proxy.relays.count(relayed)
                await self._while_caller_waits(self._relay(relayed))

    async def _serve_question(self, question: ChatQuestion) -> Relayed | None:
        """Serves a question if it is the task's. Otherwise, or if that fails, returns what to relay it as."""
        call = UpstreamCall(question.task, question.prompt, question.output_limit)
        try:
            if relayed := await self._reason_to_relay(question):
                return relayed
            outcome = await self._submit(question, call)
        except (UpstreamError, TooFastError):
            raise
        except Exception as error:
            self._note_failure(error)
            call.end(ExpertError("the request was relayed instead"))
            return _FAILED
        cause = "the proxy stopped waiting for its reply"
        try:
            return await self._reply(question, call, outcome)
        except UpstreamError as error:
            cause = str(error)
            raise
        finally:
            call.end(ExpertError(cause, lost=self._exchange.may_be_billed))

    async def _reason_to_relay(self, question: ChatQuestion) -> Relayed | None:
        """Returns what to relay a question as, unless it is the task's. If there is no task, it may become that."""
        tasks = self._proxy.tasks
        if not tasks.is_chosen:
            if await self._is_for_another_proxy(question):
                return question.as_relayed
            if not await self._reply_suits_a_task(question):
                return Relayed.because("not_a_class", question.task.model, question.task.instructions)
            async with asyncio.timeout(self._proxy.ledger_seconds):
                await tasks.choose(question.task, [*question.answers.values])
        return None if await tasks.is_served(question.task) else question.as_relayed

    async def _is_for_another_proxy(self, question: ChatQuestion) -> bool:
        """Sends the request, and returns whether the upstream is a proxy that has this task, or may take it."""
        response = await self._exchange.open(to_read=True)
        if SOURCE in response.headers:
            return response.headers[SOURCE] != "relayed" or response.headers.get(REASON) == _FAILED.reason
        return not response.ok and value_at((await self._read(question)).document, "error.type") == problems.OWN_ERROR

    async def _reply_suits_a_task(self, question: ChatQuestion) -> bool:
        """Returns whether the reply leaves a question fit to be the task."""
        if question.answers.path is not None:
            return (await self._exchange.open()).status not in _PROMPT_AT_FAULT
        # Only its reply tells a request for a bare word from any other chat.
        reader = await self._read(question, while_a_word=True)
        return reader.is_over and question.answers.class_in(reader.text) is not None

    async def _submit(self, question: ChatQuestion, call: UpstreamCall) -> asyncio.Future[Results]:
        """Returns the question's outcome, once it is ready or else needs the upstream."""
        proxy, started = self._proxy, time.perf_counter()
        caller: Caller = self._scope["caller"]
        proxy.breaker.check(trial=True)
        if caller.limits and not self._exchange.is_open:
            await asyncio.wait_for(caller.limits.admit(1), proxy.ledger_seconds)
        terms = Terms(client=caller.name or "", quota=caller.limits.quota if caller.limits else None, call=call)
        asked = Question(Input(proxy.pipeline.model.input_kind, question.text), terms, _reference_to(question.user))
        outcome = proxy.pipeline.submit([asked])
        # The model may take its time. If busy counted as failed, any batch job would be relayed past a cap.
        await _first_of(outcome, call.scored)
        if not await _first_of(outcome, call.allowed, seconds=proxy.ledger_seconds):
            raise UnavailableError(f"the ledger took over {proxy.ledger_seconds:g} s")
        if outcome.done():
            unwrap(outcome.result()[0])
        proxy.breaker.note_alive()
        metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
        return outcome

    async def _reply(
        self, question: ChatQuestion, call: UpstreamCall, outcome: asyncio.Future[Results]
    ) -> Relayed | None:
        """Does what the pipeline has decided."""
        if not outcome.done():
            headers = {SOURCE: "expert", DECISION_ID: call.allowed.result()}
            call.end(await self._consult(question, headers))
            # The ledger comes before the end of the reply, but a reply that is paid for outlives the ledger.
            await _first_of(outcome, seconds=self._proxy.ledger_seconds)
            await self._while_caller_waits(self._exchange.pass_on_rest(headers))
            return None
        decision = unwrap(outcome.result()[0]).decision
        if self._exchange.is_open or decision.reason == "expert_failed":
            return _FAILED
        if decision.label is None:
            raise NoAnswerError(decision.reason)
        body, media_type = completion(question, decision, self._proxy.finish_reasons.get(question.task.id))
        self._was_answered, headers = True, {SOURCE: "model", DECISION_ID: decision.id}
        await Response(body, 200, headers, media_type)(self._scope, self._receive, self._send)
        if decision.audit and await _first_of(call.allowed, seconds=self._proxy.ledger_seconds):
            call.end(await self._consult(question, None))
        return None

    async def _consult(self, question: ChatQuestion, headers: dict[str, str] | None) -> CallEnding:
        """Asks the upstream. With `headers`, a stream is passed on as it comes, but for its end."""
        response = await self._exchange.open(to_read=True)
        reader = await self._read(question, headers)
        label = question.answers.class_in(reader.text)
        if label is not None and isinstance(ending := value_at(reader.document, "choices.0.finish_reason"), str):
            self._proxy.finish_reasons = {question.task.id: ending}
        return CallEnding(RemoteReply(response.status, httpx.Headers(), reader.document), label)

    async def _read(
        self, question: ChatQuestion, headers: dict[str, str] | None = None, *, while_a_word: bool = False
    ) -> CompletionReader:
        if (reader := self._reader) is None:
            streamed = (await self._exchange.open()).content_type == EVENT_STREAM
            reader = self._reader = CompletionReader(streamed=streamed, of_tool=bool(question.answers.tool))
        while not reader.is_over and (not while_a_word or question.answers.may_become_a_word(reader.text)):
            if headers and reader.streamed:
                await self._exchange.pass_on(headers)
            reader.feed(await self._exchange.read())
        return reader

    async def _relay(self, relayed: Relayed) -> None:
        is_from_a_proxy = SOURCE in (await self._exchange.open()).headers  # That knows better who answered.
        await self._exchange.pass_on_rest({} if is_from_a_proxy else {SOURCE: "relayed", REASON: relayed.reason})

    async def _while_caller_waits(self, work: Awaitable[None]) -> None:
        """Does the work until the caller hangs up, since a provider stops writing, and billing, when we do."""
        working, hung_up = asyncio.ensure_future(work), asyncio.ensure_future(self._receive())
        try:
            await _first_of(working, hung_up)
        finally:
            hung_up.cancel()
            working.cancel()
        with suppress(asyncio.InvalidStateError):
            working.result()

    def _note_failure(self, error: Exception) -> None:
        if not isinstance(error, ExpertError):  # That is the breaker's own.
            self._proxy.breaker.note_broken("the model or the ledger failed")
            foreseen = isinstance(error, DeferralError | OSError)
            cause = str(error) if foreseen and str(error) else type(error).__name__
            log.warning("a request is relayed, since it couldn't be decided: %s", cause, exc_info=not foreseen)


def _reference_to(user: object) -> str | None:
    """Returns the reference by which this user's inputs can be erased. The provider may take what we can't."""
    with suppress(InputError):
        return read_reference(user)
    return None


async def _first_of(*futures: asyncio.Future[Any], seconds: float | None = None) -> bool:
    """Waits for any of the futures, cancelling none, and returns whether one is done."""
    done, _ = await asyncio.wait(futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    return bool(done)
