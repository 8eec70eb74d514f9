"""The routes for those who run the service: the model, metrics and probes."""

import asyncio
from datetime import datetime

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST
from prometheus_client.core import GaugeMetricFamily
from pydantic import BaseModel, Field, JsonValue

from model_store.inputs import InputSpec
from model_store.manifest import FittedExpert, HeldOut, Precision
from service import metrics
from service.api.context import CurrentWorker
from service.api.decisions import ExpertName
from service.errors import UnavailableError
from service.gauges import read_gauges

router = APIRouter(tags=["operations"])


class ModelReply(BaseModel):
    name: str
    version: int
    device: str = Field(examples=["cpu"])
    device_reason: str
    created_at: datetime
    classes: tuple[str, ...]
    input: InputSpec
    c0: float = Field(description="The bundle's own, which only seeds the policy.")
    calibrated: bool
    precision: Precision
    recipe: dict[str, JsonValue]
    held_out: HeldOut | None
    fitted_expert: FittedExpert
    expert: ExpertName
    warnings: list[str]


class Health(BaseModel):
    status: str = "ok"


@router.get("/model")
async def get_model(worker: CurrentWorker) -> ModelReply:
    """The bundle that is served, the device that it runs on, and the expert."""
    bundle, runtime, expert = worker.bundle, worker.model.scorer.runtime, worker.expert
    return ModelReply(
        **{field: value for field, value in bundle.manifest if field in ModelReply.model_fields and field != "expert"},
        name=bundle.name,
        version=bundle.version,
        device=runtime.device,
        device_reason=runtime.device_reason,
        fitted_expert=bundle.manifest.expert,
        expert=ExpertName(kind=expert.kind, name=expert.name),
        warnings=worker.warnings,
    )


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(worker: CurrentWorker) -> Response:
    """For Prometheus. Counters cover every worker."""
    try:
        gauges = read_gauges(worker.ledger, worker.bundle)
    except UnavailableError:
        gauges = []  # The error counters matter most while the database is away.
    up = GaugeMetricFamily("deferral_database_up", "Whether this replica could read the database.", bool(gauges))
    return Response(metrics.exposition([*gauges, up]), media_type=CONTENT_TYPE_LATEST)


@router.get("/healthz")
async def alive() -> Health:
    """200 while the process serves requests."""
    return Health()


@router.get("/readyz")
async def ready(worker: CurrentWorker) -> Health:
    """200 when a prediction would succeed; else 503, with the cause."""
    if worker.stopping:
        raise UnavailableError("the service is stopping")
    await worker.model.check()
    await asyncio.to_thread(worker.ledger.check)
    return Health()
