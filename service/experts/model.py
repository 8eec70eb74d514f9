"""A stronger bundle, in this process, with its own preprocessing and its own batches."""

import sys
from collections.abc import Sequence

from pydantic import Field

from model_store.changes import Interface, mismatch
from model_store.errors import DeferralError
from model_store.manifest import FittedExpert
from model_store.remote.answers import Answer, ExpertError, ExpertOptions, UnusableAnswerError
from model_store.spelling import missing_from, quoted
from service.errors import UnavailableError
from service.experts.protocol import Expert, ExpertResources, Referral
from service.policy.team import Handover
from service.scheduling.batching import unwrap

_LONGEST_WAIT_SECONDS = 60


class ModelOptions(ExpertOptions):
    model: str
    # It works through a large batch at its own pace, so its time limit is long.
    timeout_seconds: float = Field(540, gt=0, le=3600)
    concurrency: int = Field(sys.maxsize, ge=1)

    @property
    def longest_wait_seconds(self) -> float:
        return min(self.timeout_seconds, _LONGEST_WAIT_SECONDS)

    @property
    def bundles(self) -> Sequence[str]:
        return (self.model,)


class ModelExpert(Expert):
    kind = "model"
    handover = Handover.IN_REPLY
    flag_form = "model:NAME"
    Options = ModelOptions

    def __init__(self, options: ModelOptions, resources: ExpertResources) -> None:
        self._model, served = resources.load_model(options.model), resources.served
        # Either may have been promoted ahead of the other, and a restart must not fail for that.
        if all(mismatch(ours, its) for ours in served.lineage.last.related for its in self._model.lineage.last.related):
            difference = mismatch(Interface.of(served.bundle.manifest), Interface.of(self._model.bundle.manifest))
            raise DeferralError(
                f"{self._model.bundle.reference} can't be the expert of {served.bundle.reference}: {difference}"
            )
        self._model.read_requests_of(served)
        self.name, self.models = self._model.name, [self._model]
        self._decoder, self._served = resources.decoder, served

    @classmethod
    def from_flag(cls, flag: str) -> dict[str, object] | None:
        return {"model": flag.removeprefix("model:")} if flag.startswith("model:") else None

    @property
    def warning(self) -> str | None:
        its, served = self._model.bundle, self._served.bundle
        if lacking := missing_from(served.manifest.classes, its.manifest.classes):
            return f"the expert {its.reference} never answers {quoted(lacking)}, which {served.reference} has"
        if unknown := missing_from(its.manifest.classes, self._served.classes.every):
            return f"the expert {its.reference} fails when it answers {quoted(unknown)}, which {served.reference} lacks"
        return None

    @property
    def seconds_each(self) -> float:
        return self._model.scorer.seconds_each

    async def ask(self, referral: Referral) -> Answer:
        scorer, tensor = self._model.scorer, referral.tensor
        if scorer.bundle.manifest.is_blank:
            raise ExpertError(f"{scorer.bundle.reference} is a blank bundle, which has learnt nothing", broken=True)
        try:
            if tensor is None or scorer.spec != referral.spec:
                tensor = await self._decoder.for_expert(scorer.spec, referral.input.raw)
            scored = await scorer.score(tensor[None])
            unwrap(scored.errors[0])
        except DeferralError as error:
            broken = isinstance(error, UnavailableError) and scorer.broken_seconds > 0
            raise ExpertError(str(error), broken=broken) from error
        if (
            label := self._served.classes.find(scorer.bundle.manifest.classes[scored.probabilities[0].argmax()])
        ) is None:
            raise UnusableAnswerError("its label is not one of the model's classes")
        return Answer(label)

    def unlike(self, fitted: FittedExpert) -> str | None:
        bundle = self._model.bundle
        same = (fitted.kind, fitted.name, fitted.version) == ("model", bundle.name, bundle.version)
        return None if same else f"model:{bundle.reference}"
