"""Another HTTP service as the expert."""

from typing import ClassVar

from model_store.inputs import Input
from model_store.remote.answers import Answer, Quote
from model_store.remote.client import RemoteClient, RemoteOptions
from model_store.remote.url import UrlClient, UrlOptions
from service.experts.protocol import Expert, ExpertResources, Referral
from service.models.lineage import ClassNames
from service.policy.team import Handover


class RemoteExpert(Expert):
    """An expert that is asked over the network, through a client of `model_store.remote`."""

    handover = Handover.IN_REPLY
    times_its_calls = True
    client: ClassVar[type[RemoteClient]]

    def __init__(self, options: RemoteOptions, resources: ExpertResources) -> None:
        self._served, self._sends_context = resources.served, options.send_context
        # Its options may describe a class that a rollback has taken away.
        self._client = self.client(options, self._served.classes.every)
        self._client.run_large = resources.decoder.large_for_expert
        self._classes: ClassNames | None = None
        self._follow_classes()
        self.name = self._client.address

    def quote(self, asked: Input | None) -> Quote:
        self._follow_classes()
        return self._client.quote(asked and self._shown(asked))

    async def ask(self, referral: Referral) -> Answer:
        assert referral.journal is not None
        self._follow_classes()
        label, usage = await self._client.ask(self._shown(referral.input), referral.key, referral.journal)
        return Answer(self._served.classes.find(label) or label, usage)

    async def close(self) -> None:
        await self._client.close()

    def _shown(self, asked: Input) -> Input:
        return asked if self._sends_context else asked._replace(context=None)

    def _follow_classes(self) -> None:
        if (classes := self._served.classes) is not self._classes:
            self._client.follow(self._served.bundle.manifest.classes, classes.every)
            self._classes = classes  # Last, since another thread may be following too.


class UrlExpert(RemoteExpert):
    kind = "http"
    flag_form = "a URL that starts with http:// or https://"
    client, Options = UrlClient, UrlOptions

    @classmethod
    def from_flag(cls, flag: str) -> dict[str, object] | None:
        return {"url": flag} if flag.startswith(("http:", "https:")) else None
