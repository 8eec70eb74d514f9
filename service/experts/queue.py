"""People, who claim and answer cases through /reviews."""

from pydantic import Field

from model_store.manifest import FittedExpert
from model_store.remote.answers import ExpertOptions
from model_store.remote.prompt import ClassNote, notes_by_class
from service.experts.protocol import Expert, ExpertResources
from service.policy.team import Handover


class QueueOptions(ExpertOptions):
    max_cases: int | None = Field(None, ge=1)
    deadline_seconds: float | None = Field(None, gt=0, le=1e9)
    instructions: str = ""
    classes: dict[str, str | ClassNote] = Field(default_factory=dict)

    @property
    def patience_seconds(self) -> float | None:
        return self.deadline_seconds


class QueueExpert(Expert):
    kind = "queue"
    handover = Handover.QUEUE
    flag_form = "queue"
    Options = QueueOptions

    def __init__(self, options: QueueOptions, resources: ExpertResources) -> None:
        self.instructions = options.instructions.strip()
        # Other versions' classes count too, so that a restart doesn't fail after a promotion or a rollback.
        self.notes = notes_by_class(options.classes, resources.served.classes.every)

    def unlike(self, fitted: FittedExpert) -> str | None:
        return None if fitted.kind == "column" else "the review queue"
