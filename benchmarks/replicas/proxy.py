"""Stands in for a network between the replicas and PostgreSQL: it delays each round trip, and counts them."""

import contextlib
import multiprocessing
import select
import socket
import time
from collections import deque
from ctypes import c_int64
from typing import Self

_fork = multiprocessing.get_context("fork")


class Proxy:
    """A process of its own, so that the load can't hold it up. The whole delay falls on the server's replies."""

    def __init__(self, server_port: int, seconds: float) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._trips = _fork.RawValue(c_int64)
        self.process = _fork.Process(target=_Relay(self._listener, server_port, seconds, self._trips).run, daemon=True)

    def __enter__(self) -> Self:
        self.process.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.join()
        self._listener.close()

    @property
    def round_trips(self) -> int:
        """So far, on all connections. One begins when a client sends after it has been sent something."""
        return self._trips.value


class _Relay:
    """The loop that delays and forwards. It avoids asyncio, whose timers round up to a millisecond."""

    def __init__(self, listener: socket.socket, server_port: int, seconds: float, trips: c_int64) -> None:
        self._listener, self._server_port, self._seconds, self._trips = listener, server_port, seconds, trips
        self._peers: dict[socket.socket, socket.socket] = {}  # Of those that are still being read.
        self._awaiting: dict[socket.socket, bool] = {}  # For each client, whether it has begun a round trip.
        self._delayed: deque[tuple[float, socket.socket, bytes]] = deque()
        # A frozen replica reads nothing, and mustn't block the others.
        self._unsent: dict[socket.socket, bytes] = {}

    def run(self) -> None:
        while True:
            wait = max(0, self._delayed[0][0] - time.monotonic()) if self._delayed else None
            readable, writable, _ = select.select([self._listener, *self._peers], self._unsent, [], wait)
            for each in writable:
                self._send(each, b"")
            for each in readable:
                if each is self._listener:
                    self._accept()
                elif each in self._peers:
                    self._receive(each)
            while self._delayed and self._delayed[0][0] <= time.monotonic():
                self._deliver(*self._delayed.popleft()[1:])

    def _accept(self) -> None:
        client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._server_port))
        for each in (client, server):
            each.setblocking(False)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peers |= {client: server, server: client}
        self._awaiting[client] = False

    def _receive(self, source: socket.socket) -> None:
        data, target = b"", self._peers[source]
        with contextlib.suppress(ConnectionError):
            data = source.recv(2**16)
        if source not in self._awaiting:
            self._delayed.append((time.monotonic() + self._seconds, target, data))
        elif data:
            self._trips.value += not self._awaiting[source]
            self._awaiting[source] = True
            self._send(target, data)
        if not data:
            self._end(source, target)

    def _deliver(self, client: socket.socket, data: bytes) -> None:
        if client not in self._awaiting:
            return
        if data:
            self._awaiting[client] = False
            self._send(client, data)
        else:
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_WR)

    def _send(self, target: socket.socket, data: bytes) -> None:
        data = self._unsent.pop(target, b"") + data
        try:
            data = data[target.send(data) :]
        except BlockingIOError:
            pass
        except OSError:
            return
        if data:
            self._unsent[target] = data

    def _end(self, source: socket.socket, target: socket.socket) -> None:
        """Closes one side. A server's last words are still on their way, so its client stays open until it closes."""
        for each in (source, target) if source in self._awaiting else (source,):
            for table in (self._peers, self._awaiting, self._unsent):
                table.pop(each, None)
            each.close()
