"""The images that are sent, and wrk sending them."""

import base64
import io
import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from PIL import Image


class Load(NamedTuple):
    rate: float  # Successful requests a second.
    p50: float = float("nan")  # Milliseconds.
    p99: float = float("nan")
    errors: int = 0


def held_out_rows(table: Path) -> pd.DataFrame:
    rows = pd.read_parquet(table).query("split == 'test'")
    return rows.assign(image=[each["bytes"] if isinstance(each, dict) else each for each in rows["image"]])


def recoded(image: bytes, kind: str, size: tuple[int, int] | None = None) -> bytes:
    opened, saved = Image.open(io.BytesIO(image)).convert("RGB"), io.BytesIO()
    opened.resize(size or opened.size).save(saved, kind, quality=90)
    return saved.getvalue()


def as_json(image: bytes) -> dict[str, str]:
    return {"image": base64.b64encode(image).decode()}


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
