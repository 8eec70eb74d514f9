"""A stronger bundle, in this process, with its own preprocessing and its own batches."""

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from service.classes import Classes
from service.compatibility import interface_difference
from service.experts.protocol import Expert, ExpertError, Handover
from service.following import Following
from service.scoring import Scored
from service.settings import Settings


class ModelExpert(Expert):
    kind = "model"
    handover = Handover.IN_REPLY

    def __init__(self, reference: str, served: Bundle, settings: Settings) -> None:
        self.following = Following(reference, settings, stage="expert_score")
        bundle = self.following.scorer.bundle
        if difference := interface_difference(served, bundle):
            raise DeferralError(f"{bundle.reference} can't be the expert of {served.reference}: {difference}")
        self.name = bundle.name
        self._classes = Classes(served.manifest.classes)

    async def consult(self, decision_id: str, scored: Scored) -> str:
        try:
            answer = await self.following.scorer.score(scored.raw, earlier=scored)
        except DeferralError as error:
            raise ExpertError(str(error)) from error
        return self._classes.named(answer.score.label)
