"""The roles that may call each route, which are checked before a request's body is read."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import problems
from service.api.callers import ANYONE, Caller, Keyring
from service.errors import ForbiddenError, RequestError
from service.monitoring.metrics import SCRAPE_KEYS_SECONDS

PUBLIC = None
_CLIENT, _REVIEWER, _MONITOR = {"client"}, {"reviewer"}, {"monitor"}

# The roles besides admin, which may call anything. A route that is missing here is for admins alone, and fails a test.
RULES: dict[tuple[str, str], set[str] | None] = {
    ("POST", "/predict"): _CLIENT,
    ("POST", "/predict/batch"): _CLIENT,
    ("GET", "/decisions/{id}"): _CLIENT,
    ("PUT", "/decisions/{id}/truth"): _CLIENT,
    ("POST", "/decisions/truth"): _CLIENT,
    ("POST", "/decisions/erase"): set(),
    ("GET", "/decisions"): set(),
    ("GET", "/decisions/{id}/details"): set(),
    ("GET", "/decisions/{id}/input"): set(),
    ("GET", "/reviews/queue"): _REVIEWER,
    ("GET", "/reviews/guide"): _REVIEWER,
    ("POST", "/reviews/claim"): _REVIEWER,
    ("GET", "/reviews/{id}/input"): _REVIEWER,
    ("POST", "/reviews/{id}/renew"): _REVIEWER,
    ("POST", "/reviews/{id}/release"): _REVIEWER,
    ("POST", "/reviews/{id}/skip"): _REVIEWER,
    ("POST", "/reviews/{id}/answer"): _REVIEWER,
    ("POST", "/reviews/{id}/correct"): _REVIEWER,
    ("POST", "/reviews/{id}/unanswerable"): _REVIEWER,
    ("POST", "/reviews/cancel"): set(),
    ("GET", "/reviews/{id}/history"): set(),
    ("GET", "/policy"): _MONITOR,
    ("GET", "/policy/history"): _MONITOR,
    ("POST", "/policy/preview"): _MONITOR,
    ("PATCH", "/policy"): set(),
    ("POST", "/policy/rollback"): set(),
    ("GET", "/stats"): _MONITOR,
    ("GET", "/stats/breakdown"): _MONITOR,
    ("GET", "/stats/now"): _MONITOR,
    ("GET", "/stats/series"): _MONITOR,
    ("GET", "/stats/shadow"): _MONITOR,
    ("PUT", "/shadow"): set(),
    ("DELETE", "/shadow"): set(),
    ("GET", "/metrics"): _MONITOR,
    ("GET", "/model"): _CLIENT | _MONITOR,
    ("GET", "/whoami"): _CLIENT | _REVIEWER | _MONITOR,
    ("GET", "/v2"): _CLIENT | _MONITOR,
    **{
        (method, model + path): roles
        for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
        for method, path, roles in [
            ("POST", "/infer", _CLIENT),
            ("GET", "", _CLIENT | _MONITOR),
            ("GET", "/config", _CLIENT | _MONITOR),
            ("GET", "/ready", PUBLIC),
        ]
    },
    ("GET", "/v2/health/live"): PUBLIC,
    ("GET", "/v2/health/ready"): PUBLIC,
    ("GET", "/healthz"): PUBLIC,
    ("GET", "/readyz"): PUBLIC,
    # These hold no data, and a browser must load them before it can ask for a key.
    ("GET", "/"): PUBLIC,
    ("GET", "/review"): PUBLIC,
    ("GET", "/static/{name:path}"): PUBLIC,
    ("GET", "/docs"): PUBLIC,
    ("GET", "/openapi.json"): PUBLIC,
}
_PROVIDER_ROUTE = problems.PROVIDER_PREFIX + "{path}"
_PATTERNS = [(method, compile_path(path)[0], path, roles) for (method, path), roles in RULES.items()]


class AccessControl:
    """ASGI middleware that puts the caller in a request's scope, or refuses the request."""

    def __init__(self, app: ASGIApp, keyring: Keyring, *, any_host: bool) -> None:
        self._app = app
        self._keyring = keyring
        self._any_host = any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        respond = self._app
        try:
            route, roles = _rule_for(scope["method"], scope["path"])
            if roles is not PUBLIC:
                # These two must work while the database is away.
                seconds = SCRAPE_KEYS_SECONDS if route in ("/metrics", _PROVIDER_ROUTE) else None
                headers = dict(scope["headers"])
                scope["caller"] = await self._identify(route, headers, seconds)
                self._authorize(scope["caller"], headers, roles)
        except RequestError as error:
            respond = problems.response(error, scope["path"])
        await respond(scope, receive, send)

    async def _identify(self, route: str | None, headers: dict[bytes, bytes], seconds: float | None) -> Caller:
        secret: bytes | None = headers.get(b"deferral-key", b"").partition(b",")[0].strip()
        how = "`Deferral-Key: KEY`, since `Authorization` is the provider's"
        if route != _PROVIDER_ROUTE:
            secret, how = secret or _bearer_token(headers), "`Authorization: Bearer KEY`"
        return await self._keyring.identify(secret, how, seconds)

    def _authorize(self, caller: Caller, headers: dict[bytes, bytes], roles: set[str]) -> None:
        if caller is ANYONE:
            self._refuse_other_sites(headers)
        elif caller.role != "admin" and caller.role not in roles:
            raise ForbiddenError(f"this needs the role {' or '.join([*sorted(roles), 'admin'])}, not {caller.role}")

    def _refuse_other_sites(self, headers: dict[bytes, bytes]) -> None:
        """Refuses requests from other sites. With no keys, any page that the user has open could send them."""
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        # A site can point its own name at 127.0.0.1, and is then the same origin as far as the browser knows.
        if not self._any_host and not _is_loopback_host(host):
            raise ForbiddenError("with no API keys, Host must be localhost or a loopback address; make a key first")
        if origin is not None and origin.partition(b"://")[2].lower() != host.lower():
            raise ForbiddenError("with no API keys, a page from another origin may not call this service")


def _bearer_token(headers: dict[bytes, bytes]) -> bytes | None:
    scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
    return secret.strip() if scheme.lower() == b"bearer" else None


def _rule_for(method: str, path: str) -> tuple[str | None, set[str] | None]:
    """Returns a request's route, as RULES spells it, and the roles that may call it."""
    for ruled_method, pattern, route, roles in _PATTERNS:
        if method == ruled_method and pattern.match(path):
            return route, roles
    return (_PROVIDER_ROUTE, _CLIENT) if path.startswith(problems.PROVIDER_PREFIX) else (None, set())


def traced_route(method: str, path: str) -> str | None:
    """Returns the route to name a request's span by, or None for a probe, a scrape, a page's file or no route."""
    route, roles = _rule_for(method, path)
    return None if roles is PUBLIC or route == "/metrics" else route


@lru_cache(16)
def _is_loopback_host(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
