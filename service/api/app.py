"""The ASGI application."""

from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from service.api import (
    cancelling,
    decisions,
    erasing,
    guide,
    lookup,
    open_inference,
    operations,
    pages,
    policy,
    predict,
    problems,
    reviews,
    shadow,
    stats,
    truths,
)
from service.api.access import Access
from service.api.bodies import BodyRules
from service.api.callers import Keyring
from service.api.context import Parts
from service.api.parameters import KnownParameters
from service.api.shortcut import Shortcut


def create_api() -> FastAPI:
    api = FastAPI(
        title="Deferral",
        summary="A classifier that answers what it can, and defers the rest when that is worth the price.",
        version=version("deferral-service"),
        responses=problems.RESPONSES,
        # This only puts the key in the document, and its box on /docs. `Access` does the checking.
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
        guide,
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
def _description() -> dict[str, Any]:
    return create_api().openapi()


def create_app(
    parts: Parts, keyring: Keyring, *, max_body_bytes: int, max_wait_seconds: float, any_host: bool
) -> Access:
    api = create_api()
    api.state.parts = parts
    routed = KnownParameters(Shortcut(api, parts.pipeline), _description())
    return Access(BodyRules(routed, max_body_bytes, max_wait_seconds), keyring, any_host=any_host)
