"""Connections for a client that threads share."""

import threading
from collections import defaultdict

import httpx


class PoolPerThread(httpx.BaseTransport):
    """A transport with a pool for each thread. In a shared one, a thread may close a connection that another uses."""

    def __init__(self, *, trust_env: bool) -> None:
        trust = httpx.create_ssl_context(trust_env=trust_env)
        # Clients rather than transports, since only they follow the environment's proxies.
        self._clients: defaultdict[int, httpx.Client] = defaultdict(
            lambda: httpx.Client(verify=trust, trust_env=trust_env)
        )

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._clients[threading.get_ident()].send(request, stream=True)

    def close(self) -> None:
        for client in list(self._clients.values()):
            client.close()
