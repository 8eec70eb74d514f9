"""What a kind of expert must know, and what it is given."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from model_store.inputs import Input, InputSpec, Tensor
from model_store.manifest import FittedExpert, Task
from model_store.remote.answers import Answer, ExpertError, ExpertOptions, Journal, Quote
from model_store.remote.client import RemoteReply
from service.models.decoding import Decoder
from service.models.promotions import ServedModel
from service.policy.team import Handover


class CallEnding(NamedTuple):
    reply: RemoteReply
    label: str | None  # The class that the reply gives.


class UpstreamCall:
    """The call that a proxy's entrance stands ready to make for one request, once the ledger has `allowed` it."""

    def __init__(self, task: Task, prompt: bytes, output_limit: int | None) -> None:
        self.task, self.prompt, self.output_limit = task, prompt, output_limit
        self.scored: asyncio.Future[None] = asyncio.Future()
        self.allowed: asyncio.Future[str] = asyncio.Future()  # With the decision's id.
        self.ended: asyncio.Future[CallEnding | ExpertError] = asyncio.Future()

    def end(self, ending: CallEnding | ExpertError) -> None:
        """Says how the call ended, or that it won't be made. Only the first ending counts."""
        if not self.ended.done():
            self.ended.set_result(ending)


class Referral(NamedTuple):
    """An input on its way to an expert. The tensor is kept for one with the same preprocessing."""

    key: str  # The same each time that one consultation is asked.
    input: Input
    spec: InputSpec | None = None
    tensor: Tensor | None = None
    journal: Journal | None = None  # For the calls of a remote expert.
    call: UpstreamCall | None = None


@dataclass(frozen=True)
class ExpertResources:
    """The worker's parts that an expert may use."""

    served: ServedModel
    decoder: Decoder
    load_model: Callable[[str], ServedModel]  # By one of the options' `bundles`.


class Expert:
    """The base of every kind of expert."""

    kind: ClassVar[str]  # As replies and the ledger give it.
    handover: ClassVar[Handover]
    flag_form: ClassVar[str | None] = None  # How --expert names one, if it needs no file.
    Options: ClassVar[type[ExpertOptions]] = ExpertOptions
    times_its_calls: ClassVar[bool] = False  # Otherwise `timeout_seconds` is for the whole of `ask`.

    listed_as: str  # Its name in the team, which the roster sets.
    name: str | None = None
    models: Sequence[ServedModel] = ()  # The worker follows their promotions, and watches their health.

    def __init__(self, options: Any, resources: ExpertResources) -> None:
        """Opens the expert. `options` are this kind's `Options`."""

    @classmethod
    def from_flag(cls, flag: str) -> dict[str, object] | None:
        """Returns the options that this value of --expert gives, or None if it means another kind."""
        return {} if flag == cls.flag_form else None

    def quote(self, asked: Input | None) -> Quote:
        """Returns what a call will cost beyond the policy's price, where it is paid for by use."""
        return Quote()

    @property
    def seconds_each(self) -> float:
        """The least of this worker's own time that an answer takes."""
        return 0.0

    @property
    def warning(self) -> str | None:
        """How this expert no longer suits the served model, if so."""
        return None

    async def ask(self, referral: Referral) -> Answer:
        """Gets the answer. Only a handover IN_REPLY calls it, through the guard, once the decision is recorded."""
        raise ExpertError("its answers come another way")

    def unlike(self, fitted: FittedExpert) -> str | None:
        """Names this expert, if it is surely not the one that a bundle was fitted against."""
        return None

    async def close(self) -> None:
        return None
