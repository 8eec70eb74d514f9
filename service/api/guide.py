"""GET /reviews/guide: a reviewer's instructions, and the order of a row's features."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from model_store.inputs import RowSpec
from model_store.remote.prompt import ClassNote
from model_store.spelling import same
from service.api.dependencies import CurrentCaller, CurrentExperts, CurrentModel
from service.experts.queue import QueueExpert

router = APIRouter(tags=["reviews"], prefix="/reviews")


class TeamGuide(BaseModel):
    expert: str
    instructions: str
    classes: dict[str, ClassNote] = Field(description="Those that the experts file describes.")


class GuideReply(BaseModel):
    teams: list[TeamGuide] = Field(description="Those of the service's queues whose cases this caller may claim.")
    features: list[str] = Field(description="In the served bundle's order. Empty unless it takes rows.")


@router.get("/guide")
async def get_guide(model: CurrentModel, experts: CurrentExperts, caller: CurrentCaller) -> GuideReply:
    """The instructions and class descriptions of the experts file. They are plain text."""
    spec = model.bundle.manifest.input
    return GuideReply(
        teams=[
            TeamGuide(expert=each.listed_as, instructions=each.instructions, classes=each.notes)
            for each in experts
            if isinstance(each, QueueExpert) and (caller.expert is None or same(each.listed_as, caller.expert))
        ],
        features=[feature.name for feature in spec.features] if isinstance(spec, RowSpec) else [],
    )
