"""Asks a URL or a language model about a data set's rows. Answers are kept as they come, and paid for once."""

import asyncio
import fcntl
import hashlib
import json
import sys
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, NonNegativeFloat
from tqdm import tqdm

from model_store.errors import DeferralError
from model_store.inputs import KINDS, Input
from model_store.remote.answers import AccountError, ExpertError, Quote, UnusableAnswerError, Usage
from model_store.remote.chat import ChatClient
from model_store.remote.client import RemoteClient, RemoteOptions, parse_or_none
from model_store.remote.experts_file import ExpertEntry, errors_naming, read_experts, validate_options
from model_store.remote.url import UrlClient
from model_store.spelling import fold, same
from training.data.cache import private_cache
from training.data.dataset import LEFT_OUT, NOT_ASKED, OUTSIDE, DataError, Dataset

_CLIENTS: dict[str, type[RemoteClient]] = {"url": UrlClient, "llm": ChatClient}
# They don't change what the expert answers.
_INCIDENTAL = {
    "timeout_seconds",
    "concurrency",
    "pause_seconds",
    "price_per_million",
    "header",
    "key_variable",
    "send_context",
}
# Keeps the choice of rows apart from the split's draws, which have the same seed.
_STREAM = 2
_FAILURES_IN_A_ROW = 10
_ESTIMATED_ON = 20
# Nobody is waiting for a reply, so a rate limit is waited out.
_SHORTEST_TIMEOUT_SECONDS = 180
# The pauses between these add up to half a minute.
_TRIES = 7
_UNUSABLE = ""


def remote_answers(
    dataset: Dataset, file: Path, name: str, known: NDArray[np.int64], most_rows: int, seed: int
) -> NDArray[np.int64]:
    """Fills the gaps in `known` from the cache, and by asking about a seeded sample of up to `most_rows` rows."""
    entry = _entry(file, name)
    with errors_naming(file, entry.name):
        options = validate_options(_CLIENTS[entry.kind].Options, entry.options)
    kind, gaps = KINDS[dataset.inputs.kind], np.flatnonzero((known == NOT_ASKED) & (dataset.splits != LEFT_OUT))
    digests = [hashlib.sha256(kind.fingerprint(raw)).hexdigest()[:32] for raw in dataset.inputs.raw(gaps)]
    sample = np.random.default_rng([seed, _STREAM]).permutation(len(gaps))[:most_rows]
    with _answer_cache(entry, options, dataset.classes) as (answers, log):
        if wanted := {digests[at]: int(gaps[at]) for at in sample.tolist() if digests[at] not in answers}:
            with errors_naming(file, entry.name):
                questioner = _Questioner(entry, options, dataset, answers, log)
            _run(questioner.ask_all({row: digest for digest, row in sorted(wanted.items(), key=lambda each: each[1])}))
    if most_rows and (left := sum(digest not in answers for digest in digests)):
        _say(
            f"{entry.name} has no answer for {left:,} rows. --max-calls is {most_rows:,}; a rerun asks failures again."
        )
    if unusable := sum(answers.get(digest) == _UNUSABLE for digest in digests):
        _say(f"{unusable:,} of {entry.name}'s answers name no class, and count as wrong.")
    indices = {fold(each): index for index, each in enumerate(dataset.classes)}
    filled = known.copy()
    filled[gaps] = [indices.get(fold(answers[each]), OUTSIDE) if each in answers else NOT_ASKED for each in digests]
    return filled


def _entry(file: Path, name: str) -> ExpertEntry:
    entries = read_experts(file)
    entry = next((each for each in entries if same(each.name, name)), None)
    if entry is None:
        raise DataError(f"{file} has no expert {name!r}; it has {', '.join(each.name for each in entries)}")
    if entry.kind not in _CLIENTS:
        raise DataError(f"a fit can ask an expert of the kind url or llm, and {entry.name!r} is neither")
    return entry


@contextmanager
def _answer_cache(
    entry: ExpertEntry, options: RemoteOptions, classes: Sequence[str]
) -> Iterator[tuple[dict[str, str], TextIO]]:
    """Yields the answers so far by their input's digest, "" where unusable, and the file that takes more."""
    asked = [entry.kind, options.url.get_secret_value(), options.model_dump_json(exclude=_INCIDENTAL), sorted(classes)]
    path = private_cache("answers") / f"{hashlib.sha256(json.dumps(asked).encode()).hexdigest()}.jsonl"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="ascii", buffering=1) as log:
            fcntl.flock(log, fcntl.LOCK_EX)  # Under torchrun, one process asks and the others then read its answers.
            log.seek(0)
            lines = filter(None, map(parse_or_none, log))
            yield {digest: label for digest, label in lines if isinstance(label, str)}, log
    except OSError as error:
        raise DataError(f"can't keep answers in {path.parent} ({error.strerror}); DEFERRAL_CACHE moves it") from error


class _Price(BaseModel):
    price: NonNegativeFloat = 0


def _run(work: Coroutine[Any, Any, None]) -> None:
    """Runs the calls on a thread with its own event loop, since a notebook's thread has one running already."""
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # An interruption must stop the spending.


class _CallEstimates:
    """The journal of one question: the estimate of each call that may be on the provider's bill."""

    def __init__(self) -> None:
        self.estimates: list[float] = []

    async def sending(self, quote: Quote) -> None:
        self.estimates.append(quote.estimate)

    def refused(self) -> None:
        self.estimates.pop()


class _Questioner:
    """One run of questions to a remote expert, with its spending and its failures."""

    def __init__(
        self, entry: ExpertEntry, options: RemoteOptions, dataset: Dataset, answers: dict[str, str], log: TextIO
    ) -> None:
        seconds = max(options.timeout_seconds, _SHORTEST_TIMEOUT_SECONDS)
        self._options = options.model_copy(update={"timeout_seconds": seconds})
        self._client = _CLIENTS[entry.kind](self._options, dataset.classes)
        self._client.tries = _TRIES
        self._name, self._inputs, self._answers, self._log = entry.name, dataset.inputs, answers, log
        self._price = validate_options(_Price, entry.seeds).price
        self._spent, self._usable, self._unusable, self._lost, self._failures = 0.0, 0, 0, 0, 0
        self._last_failure: ExpertError | None = None
        self._stopped_by: ExpertError | None = None

    async def ask_all(self, digests: Mapping[int, str]) -> None:
        """Asks about the rows that are the keys of `digests`, which must ascend."""
        kind, rows = KINDS[self._inputs.kind], list(digests)
        examples = self._inputs.raw(rows[:: max(1, len(rows) // _ESTIMATED_ON)])
        each = self._price + float(np.mean([self._client.quote(Input(kind, raw)).estimate for raw in examples]))
        cost = f"about {each * len(rows):,.4g} in money" if each else "an unknown amount, since it has no price"
        _say(f"Asking {self._name} at {self._client.address} about {len(rows):,} rows, which should cost {cost}.")
        questions = zip(digests.values(), self._inputs.raw(rows), strict=True)

        async def work() -> None:
            for digest, raw in questions:
                if self._stopped_by:
                    return
                await self._ask_one(digest, Input(kind, raw))
                bar.update()

        try:
            with tqdm(total=len(rows), desc=f"Asking {self._name}", unit="row", leave=False, disable=None) as bar:
                await asyncio.gather(*(work() for _ in range(self._options.concurrency)))
        finally:
            await self._client.close()
            self._report()
        if self._stopped_by:
            raise DeferralError(f"stopped asking {self._name}: {self._stopped_by}. Its answers are kept for a rerun")

    async def _ask_one(self, digest: str, asked: Input) -> None:
        calls, usable_before = _CallEstimates(), self._usable
        try:
            # With the cache's name, so that a server can't take a changed prompt for a retry of the old one.
            label, usage = await self._client.ask(asked, f"{Path(self._log.name).stem[:16]}-{digest}", calls)
        except ExpertError as error:
            if isinstance(error, UnusableAnswerError):
                self._keep(digest, _UNUSABLE, error.usage, calls)
            self._failed(error, others_answered=self._usable > usable_before)
        else:
            self._keep(digest, label, usage, calls)
            self._failures = 0
        self._lost += len(calls.estimates)
        self._spent += sum(self._price + estimate for estimate in calls.estimates)

    def _keep(self, digest: str, label: str, usage: Usage | None, calls: _CallEstimates) -> None:
        self._answers[digest] = label
        self._log.write(f"\n{json.dumps([digest, label])}\n")  # On a line of its own, even after one that a kill cut.
        estimate = calls.estimates.pop()
        self._spent += self._price + (usage.money if usage else estimate)
        self._usable, self._unusable = self._usable + bool(label), self._unusable + (not label)

    def _failed(self, error: ExpertError, *, others_answered: bool) -> None:
        """Counts a failure. One about an input counts until some row has an answer: the settings may be wrong."""
        self._last_failure = error
        self._failures += not others_answered if error.broken else not any(self._answers.values())
        if isinstance(error, AccountError) or self._failures >= _FAILURES_IN_A_ROW:
            self._stopped_by = self._stopped_by or error

    def _report(self) -> None:
        answers = f"{self._usable + self._unusable:,} answers ({self._unusable:,} unusable)"
        lost = f", with an estimate for {self._lost:,} calls that got no reply" if self._lost else ""
        _say(f"{self._name} gave {answers} for {self._spent:,.4g}{lost}.")
        if self._last_failure and not self._stopped_by:
            _say(f"Its last failure: {self._last_failure}.")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
