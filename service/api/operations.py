"""The routes for those who run the service: the model, metrics and probes."""

import asyncio
from datetime import datetime

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field, JsonValue

from model_store.changes import Interface
from model_store.inputs import InputSpec
from model_store.manifest import FittedExpert, FittedRows, HeldOut, Precision
from model_store.rule.costs import CostTable
from model_store.spelling import fold
from service.accounting.consultation import UPSTREAM
from service.api.decisions import ExpertName
from service.api.dependencies import CurrentWorker
from service.errors import UnavailableError
from service.experts import warnings
from service.ledger import policies

router = APIRouter(tags=["operations"])


class ModelReply(BaseModel):
    name: str
    version: int
    device: str = Field(examples=["cpu"])
    device_reason: str
    created_at: datetime
    classes: tuple[str, ...]
    input: InputSpec
    optional_features: list[str] = Field(description="A request may leave them out, since another version lacks them.")
    ignored_features: list[str] = Field(description="A request may send them, since another version takes them.")
    c0: float = Field(description="The bundle's own, which only seeds the policy.")
    calibrated: bool
    precision: Precision
    recipe: dict[str, JsonValue]
    held_out: HeldOut | None
    fitted_rows: FittedRows | None = Field(description="Digests by which a replay knows the rows that were fitted on.")
    fitted_expert: FittedExpert
    expert: ExpertName = Field(description="The first, of several.")
    experts: dict[str, str] = Field(description="Each one's kind, by the name that the policy knows it by.")
    channels: tuple[str, ...] = Field(description="The experts that the bundle has a channel for.")
    costs: CostTable | None = Field(description="The bundle's own, which only seed the policy.")
    warnings: list[str]


class Health(BaseModel):
    status: str = "ok"


@router.get("/model")
async def get_model(worker: CurrentWorker) -> ModelReply:
    """Returns the bundle that is served, the device that it runs on, and the expert."""
    bundle, runtime = worker.model.bundle, worker.model.scorer.runtime
    tolerance = worker.model.tolerance(Interface.of(bundle.manifest))
    first = worker.team.members[0]
    return ModelReply(
        **{
            field: value
            for field, value in bundle.manifest
            if field in ModelReply.model_fields and not field.startswith("expert")
        },
        name=bundle.name,
        version=bundle.version,
        optional_features=[
            each.name for each in bundle.manifest.input.features if fold(each.name) in tolerance.optional
        ],
        ignored_features=sorted(tolerance.ignored),
        device=runtime.device,
        device_reason=runtime.device_reason,
        fitted_expert=bundle.manifest.expert,
        expert=ExpertName(kind=first.kind, name=first.shown_name),
        experts={name: each.kind for name, each in worker.team.everyone.items()},
        channels=bundle.manifest.experts,
        warnings=warnings(worker.model, worker.experts),
    )


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(worker: CurrentWorker) -> Response:
    """Returns the metrics for Prometheus. Counters cover every worker."""
    return Response(await worker.scrapes.exposition(), media_type=CONTENT_TYPE_LATEST)


@router.get("/healthz")
async def alive() -> Health:
    """Replies 200 while the process serves requests."""
    return Health()


@router.get("/readyz")
async def ready(worker: CurrentWorker) -> Health:
    """Replies 200 when a prediction would succeed; else 503, with the cause."""
    if worker.stopping.is_set():
        raise UnavailableError("the service is stopping")
    if worker.team.members[0].kind == UPSTREAM:  # A proxy relays whatever it can't decide.
        return Health()
    await worker.model.check()

    def check() -> None:
        worker.ledger.check()
        with worker.ledger.read() as transaction:
            worker.dispatcher.usable_ranker(worker.model.bundle.version, policies.current(transaction).policy)

    await asyncio.to_thread(check)
    return Health()
