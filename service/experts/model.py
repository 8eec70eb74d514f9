"""A stronger bundle, in this process, with its own preprocessing and its own batches."""

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from service.admission import Admission
from service.batching import unwrap
from service.classes import Classes
from service.compatibility import interface_difference
from service.decoding import Decoder
from service.experts.protocol import Expert, ExpertError, Handover
from service.following import Following
from service.scoring import Scored
from service.settings import Settings


class ModelExpert(Expert):
    kind = "model"
    handover = Handover.IN_REPLY

    def __init__(self, reference: str, bundle: Bundle, served: Bundle, decoder: Decoder, settings: Settings) -> None:
        if difference := interface_difference(served, bundle):
            raise DeferralError(f"{bundle.reference} can't be the expert of {served.reference}: {difference}")
        self.following = Following(reference, bundle, settings, stage="expert_score")
        self.name = bundle.name
        self._decoder = decoder
        self._admission = Admission(settings.max_waiting, settings.expert_timeout_seconds, "the expert")
        self._classes = Classes(served.manifest.classes)

    async def consult(self, decision_id: str, scored: Scored) -> str:
        try:
            scorer, tensor = self.following.scorer, scored.tensor
            with self._admission.place():
                if scorer.spec != scored.spec:
                    tensor = await self._decoder.on_a_thread(scorer.spec, scored.raw)
                answer = unwrap((await scorer.score([tensor]))[0])
        except DeferralError as error:
            raise ExpertError(str(error)) from error
        return self._classes.named(answer.label)
