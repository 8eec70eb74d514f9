"""The inputs that are sent, and wrk sending them."""

import base64
import io
import json
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from PIL import Image
from pyarrow import parquet

from model_store.inputs import KINDS, InputSpec, Tensor


class Load(NamedTuple):
    rate: float  # Successful requests a second.
    p50: float = float("nan")  # Milliseconds.
    p99: float = float("nan")
    errors: int = 0
    cpu: float = float("nan")  # The server's microseconds for each request. Other programs hardly change it.

    def for_each_of(self, inputs: int) -> "Load":
        """Returns the load by the input, for requests that each have so many."""
        return self._replace(rate=self.rate * inputs, cpu=self.cpu / inputs)


def held_out_rows(table: Path, split: str = "test") -> pa.Table:
    """Its `image` column holds bytes, even where the file wraps them in a struct."""
    rows = parquet.read_table(table, filters=[("split", "=", split)]).flatten()
    return rows.rename_columns(["image" if name == "image.bytes" else name for name in rows.column_names])


def recoded(image: bytes, kind: str, size: tuple[int, int] | None = None) -> bytes:
    opened, saved = Image.open(io.BytesIO(image)).convert("RGB"), io.BytesIO()
    opened.resize(size or opened.size).save(saved, kind, quality=90)
    return saved.getvalue()


def as_json(image: bytes) -> dict[str, str]:
    return {"image": base64.b64encode(image).decode()}


def as_body(field: str, value: object) -> bytes:
    return json.dumps({field: value}).encode()


def encoded(spec: InputSpec, bodies: Iterable[bytes]) -> Tensor:
    field = KINDS[spec.kind].json_field
    return np.array([spec.encode(body if spec.kind == "image" else orjson.loads(body)[field]) for body in bodies])


def content_type(body: bytes) -> str:
    return "application/json" if body.startswith(b"{") else "application/octet-stream"


def wrk(url: str, bodies: Sequence[bytes], connections: int, seconds: int) -> Load:
    with tempfile.NamedTemporaryFile() as file:
        file.writelines(b"%d\n%b" % (len(body), body) for body in bodies)
        file.flush()
        script = Path(__file__).with_name("load.lua")
        flags = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout=60", f"--script={script}"]
        output = subprocess.check_output(["wrk", *flags, url, "--", file.name, content_type(bodies[0])], text=True)
    return Load(**json.loads(output.splitlines()[-1]))
