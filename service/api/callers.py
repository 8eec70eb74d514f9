"""Who is calling: making API keys, and recognising them."""

import asyncio
import hashlib
import secrets
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from service.api.limits import Limits
from service.errors import UnauthorizedError, UnavailableError
from service.ledger import Ledger, Transaction, keys
from service.ledger.database import DATABASE_AWAY
from service.ledger.keys import Key

Role = Literal["client", "reviewer", "monitor", "admin"]

# How long a worker may go on accepting a revoked key, or serving openly after the first key is made.
_FRESH_SECONDS = 0.8


class Caller(NamedTuple):
    name: str | None  # None while the service is open.
    role: str
    expert: str | None = None  # The only team whose cases it may claim.
    limits: Limits | None = None


ANYONE = Caller(None, "admin")


def create_key(transaction: Transaction, name: str, role: Role, expert: str | None = None) -> str:
    key_id = secrets.token_hex(4)
    secret = f"dfl_{key_id}_{secrets.token_urlsafe(32)}"
    keys.add(transaction, Key(key_id, _hash(secret.encode()), name, role, transaction.now, expert=expert))
    return secret


def _hash(secret: bytes) -> str:
    # A key is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(secret).hexdigest()


class Keyring:
    """A worker's copy of the keys, read again when a request finds it stale."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._reading: asyncio.Task[None] | None = None
        self._read_at = time.monotonic()
        self._callers: dict[str, Caller] = {}
        self._limits: dict[str, Limits] = {}
        self.is_open = self._was_read = False
        with suppress(UnavailableError):  # A worker that replaces another must start all the same.
            self._load()

    async def identify(self, secret: bytes | None, how_to_send: str, seconds: float | None = None) -> Caller:
        """Returns who holds this key. If the keys can't be read again within `seconds`, those last seen hold."""
        now, hashed = time.monotonic(), secret and _hash(secret)
        # A key that isn't known may have been made a moment ago.
        fresh_since = now if hashed and hashed not in self._callers else now - _FRESH_SECONDS
        if self._read_at < now - _FRESH_SECONDS / 2:
            self._refreshing()  # Ahead of time, so that steady traffic never waits for it.
        if self._read_at < fresh_since:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._read_at < fresh_since:
                        await asyncio.shield(self._refreshing())
        if not self._was_read:
            raise UnavailableError(DATABASE_AWAY)
        if self.is_open:
            return ANYONE
        if not hashed:
            raise UnauthorizedError(f"an API key is needed: send it as {how_to_send}")
        if hashed not in self._callers:
            raise UnauthorizedError("the API key is unknown or revoked")
        return self._callers[hashed]

    def _refreshing(self) -> asyncio.Task[None]:
        """Returns the one read that all wait for. Behind a lock they would leave singly, and make batches of one."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(self._refresh())
        return self._reading

    async def _refresh(self) -> None:
        started = time.monotonic()
        try:
            await asyncio.to_thread(self._load)
        except UnavailableError:
            started = time.monotonic()  # The keys last seen stay in force, so metrics can still be read.
        self._read_at = started

    def _load(self) -> None:
        with self._ledger.read() as transaction:
            stored = keys.every(transaction)
            limited = keys.quotas_by_client(transaction) if stored else {}
        unchanged = {name: each for name, each in self._limits.items() if each.quota == limited.get(name)}
        self._limits = {name: Limits(self._ledger, name, quota) for name, quota in limited.items()} | unchanged
        self._callers = {
            key.hash: Caller(key.name, key.role, key.expert, self._limits.get(key.name))
            for key in stored
            if key.revoked_at is None
        }
        self.is_open, self._was_read = not stored, True
