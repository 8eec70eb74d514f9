"""The ASGI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp

from service.api import decisions, operations, pages, policy, predict, problems, reviews, stats
from service.api.access import Access
from service.api.bodies import BodyRules
from service.api.shortcut import Shortcut
from service.worker import Worker


def create_api() -> FastAPI:
    api = FastAPI(
        title="Deferral",
        summary="A classifier that answers what it can, and defers the rest when that is worth the price.",
        version=version("deferral-service"),
        responses=problems.RESPONSES,
        # This only puts the key in the document, and its box on /docs. `Access` does the checking.
        dependencies=[Depends(HTTPBearer(auto_error=False, description="An API key, once the service has any."))],
        redoc_url=None,
        swagger_ui_oauth2_redirect_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (predict, decisions, reviews, policy, stats, operations, pages):
        api.include_router(module.router)
    problems.install(api)
    return api


def create_app(worker: Worker) -> ASGIApp:
    api = create_api()
    api.state.worker = worker
    limited = BodyRules(Shortcut(api, worker), worker.settings.max_body_bytes)
    return Access(limited, worker.keyring, any_host=worker.settings.no_auth)
