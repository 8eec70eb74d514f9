"""The pages and their files, and who the person at the page is."""

from pathlib import Path

import fastapi_offline
from fastapi import APIRouter
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from service.api.dependencies import CurrentCaller
from service.errors import NotFoundError

router = APIRouter(tags=["pages"])

_CONSOLE = Path(__file__).parents[1] / "console"
# Listed once, so that no request's path ever reaches the file system.
_FILES = {path.relative_to(_CONSOLE).as_posix(): path for path in _CONSOLE.rglob("*.*")}
# Only its copy of Swagger UI is used: its own page works neither under a proxy's prefix nor under the policy below.
_FILES |= {path.name: path for path in (Path(fastapi_offline.__file__).parent / "static").glob("swagger-ui*")}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Or a browser might mix the modules of two versions after an upgrade.
    "Cache-Control": "no-cache",
}


class Identity(BaseModel):
    name: str | None = Field(description="The name on the key; null while the service has no keys.")
    role: str
    expert: str | None = Field(description="The team that a reviewer's key is for, if it names one.")


@router.get("/whoami")
async def who_am_i(caller: CurrentCaller) -> Identity:
    """Returns the name, role and team of the caller's key."""
    return Identity(name=caller.name, role=caller.role, expert=caller.expert)


@router.get("/", include_in_schema=False)
async def console_page() -> FileResponse:
    return await static_file("operator/index.html")


@router.get("/review", include_in_schema=False)
async def review_page() -> FileResponse:
    return await static_file("review/index.html")


@router.get("/docs", include_in_schema=False)
async def docs_page() -> FileResponse:
    return await static_file("shared/api-docs.html")


@router.get("/static/{name:path}", include_in_schema=False)
async def static_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError("there is no such file")
    return FileResponse(_FILES[name], headers=_HEADERS)
