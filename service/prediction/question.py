"""What the pipeline is asked."""

import hashlib
from typing import NamedTuple

import orjson

from model_store.inputs import Input
from service.experts.protocol import UpstreamCall
from service.ledger.keys import Quota


class Terms(NamedTuple):
    """What a request says about all its inputs."""

    c0: float | None = None
    client: str = ""  # The name on the caller's key.
    dry_run: bool = False
    quota: Quota | None = None
    top: int | None = None
    call: UpstreamCall | None = None  # Of a request to a proxy.


class Question(NamedTuple):
    """One input to decide."""

    input: Input
    terms: Terms = Terms()
    reference: str | None = None
    idempotency_key: str | None = None

    def fingerprint(self) -> str:
        """Returns a hash of the content, so that a retry counts as the same whichever way it is encoded."""
        # Ledgers hold the hashes of requests with no reference or context, which must therefore stay as they are.
        options = f"{self.terms.c0}" if self.reference is None else f"{self.terms.c0}\t{self.reference}"
        if self.input.context is not None:
            options += "\0" + orjson.dumps(orjson.loads(self.input.context), option=orjson.OPT_SORT_KEYS).decode()
        digest = hashlib.sha256(f"{options}\n".encode())
        digest.update(self.input.kind.fingerprint(self.input.raw))
        return digest.hexdigest()
