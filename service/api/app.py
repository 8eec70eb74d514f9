"""The ASGI application."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import (
    cancelling,
    decisions,
    erasing,
    lookup,
    operations,
    pages,
    policy,
    problems,
    reviews,
    shadow,
    stats,
    truths,
)
from service.api.dependencies import Components
from service.api.middleware.access import AccessControl
from service.api.middleware.bodies import BodyLimits
from service.api.middleware.parameters import KnownParameters
from service.api.predict import open_inference
from service.api.predict import routes as predict
from service.errors import NotFoundError


def create_api() -> FastAPI:
    api = FastAPI(
        title="Deferral",
        summary="A classifier that answers what it can, and defers the rest when that is worth the price.",
        version=version("deferral-service"),
        responses=problems.RESPONSES,
        # This only puts the key in the document, and its box on /docs. `AccessControl` does the checking.
        dependencies=[Depends(HTTPBearer(auto_error=False, description="An API key, once the service has any."))],
        docs_url=None,  # FastAPI's page needs the internet, so `pages` has its own.
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (
        predict,
        decisions,
        truths,
        erasing,
        lookup,
        reviews,
        cancelling,
        policy,
        stats,
        shadow,
        operations,
        open_inference,
        pages,
    ):
        api.include_router(module.router)
    problems.install(api)
    return api


@cache
def _openapi_document() -> dict[str, Any]:
    return create_api().openapi()


def create_app(
    worker: Components, proxy: ASGIApp | None, *, max_body_bytes: int, max_wait_seconds: float, any_host: bool
) -> ASGIApp:
    """Returns the routes inside their middleware, which a request meets from the last line to the first."""
    api = create_api()
    api.state.worker = worker
    app: ASGIApp = predict.DirectRouting(api)
    app = KnownParameters(app, _openapi_document())
    app = BodyLimits(_beside(app, proxy) if proxy else app, max_body_bytes, max_wait_seconds)
    return AccessControl(app, worker.keyring, any_host=any_host)


def _beside(own: ASGIApp, proxy: ASGIApp) -> ASGIApp:
    async def either(scope: Scope, receive: Receive, send: Send) -> None:
        app = proxy if scope["path"].startswith(problems.PROVIDER_PREFIX) else own
        if scope["path"] == "/chat/completions":
            app = problems.response(NotFoundError("a proxy's base URL ends in /v1"), problems.PROVIDER_PREFIX)
        await app(scope, receive, send)

    return either
