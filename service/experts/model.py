"""A stronger bundle, in this process, with its own preprocessing and its own batches."""

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.inputs import RowSpec
from model_store.spelling import fold
from model_store.store import Store
from service.classes import Classes
from service.experts.protocol import Expert, ExpertError, Handover
from service.scoring import Scored, Scorer
from service.settings import Settings


class ModelExpert(Expert):
    kind = "model"
    handover = Handover.IN_REPLY

    def __init__(self, reference: str, served: Bundle, settings: Settings) -> None:
        bundle = Store(settings.store).open(reference)
        if difference := interface_difference(served, bundle):
            raise DeferralError(f"{bundle.reference} can't be the expert of {served.reference}: {difference}")
        self.name = bundle.name
        self.version = bundle.version
        self._classes = Classes(served.manifest.classes)
        self._scorer = Scorer(bundle, settings, stage="expert_score")

    async def consult(self, decision_id: str, scored: Scored) -> str:
        try:
            answer = await self._scorer.score(scored.raw, earlier=scored)
        except DeferralError as error:
            raise ExpertError(str(error)) from error
        return self._classes.named(answer.score.label)


def interface_difference(one: Bundle, other: Bundle) -> str | None:
    """Why the two can't answer the same requests, if so. The order of classes and the preprocessing may differ."""
    first, second = one.manifest, other.manifest
    if first.input.kind != second.input.kind:
        return f"one takes {first.input.kind}s and the other {second.input.kind}s"
    compared = [("classes", first.classes, second.classes)]
    if isinstance(first.input, RowSpec) and isinstance(second.input, RowSpec):
        names = [tuple(feature.name for feature in spec.features) for spec in (first.input, second.input)]
        compared.append(("features", names[0], names[1]))
    for what, ours, theirs in compared:
        if unshared := sorted(set(map(fold, ours)) ^ set(map(fold, theirs))):
            return f"their {what} differ: only one of them has {', '.join(map(repr, unshared[:5]))}"
    return None
