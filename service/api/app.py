"""The ASGI application."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp

from service.api import decisions, operations, policy, predict, problems, reviews, stats
from service.api.bodies import BodyRules
from service.worker import Worker


def create_api() -> FastAPI:
    api = FastAPI(
        title="Deferral",
        summary="A classifier that answers what it can, and defers the rest when that is worth the price.",
        version=version("deferral-service"),
        responses=problems.RESPONSES,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (predict, decisions, reviews, policy, stats, operations):
        api.include_router(module.router)
    problems.install(api)
    return api


def create_app(worker: Worker) -> ASGIApp:
    api = create_api()
    api.state.worker = worker
    return BodyRules(api, worker.settings.max_body_bytes)
