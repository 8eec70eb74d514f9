"""A stronger bundle, in this process, with its own preprocessing and its own batches."""

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from service.admission import Admission
from service.classes import Classes
from service.compatibility import interface_difference
from service.experts.protocol import Expert, ExpertError, Handover
from service.following import Following
from service.scoring import Scored
from service.settings import Settings


class ModelExpert(Expert):
    kind = "model"
    handover = Handover.IN_REPLY

    def __init__(self, reference: str, bundle: Bundle, served: Bundle, settings: Settings) -> None:
        if difference := interface_difference(served, bundle):
            raise DeferralError(f"{bundle.reference} can't be the expert of {served.reference}: {difference}")
        self.following = Following(reference, bundle, settings, stage="expert_score")
        self.name = bundle.name
        self._admission = Admission(settings.max_waiting, "the expert")
        self._classes = Classes(served.manifest.classes)

    async def consult(self, decision_id: str, scored: Scored) -> str:
        try:
            with self._admission:
                answer = await self.following.scorer.score(scored.raw, earlier=scored)
        except DeferralError as error:
            raise ExpertError(str(error)) from error
        return self._classes.named(answer.score.label)
