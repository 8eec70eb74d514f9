"""The other servers: what each needs installed, and how it is started and asked."""

import json
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import NamedTuple

import platformdirs
from huggingface_hub import hf_hub_download
from joblib.externals.loky import cpu_count

from benchmarks.serving.load import as_body, as_json
from benchmarks.serving.servers import Running, Served

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_ENCODER_IN_ONNX = "Xenova/all-MiniLM-L6-v2"
_ONNX_FILES = ("onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json")

_PEERS = "benchmarks.serving.peers"
_MOSEC = f"-m {_PEERS}.on_mosec --address 127.0.0.1 --port PORT --timeout 60000 --log-level error"
_FASTAPI = f"-m {_PEERS}.on_fastapi"
_INFINITY = (
    "-m infinity_emb.cli v2 --host 127.0.0.1 --port PORT --log-level warning --no-model-warmup --no-trust-remote-code"
    " --device {device} --batch-size {batch}"
)
# An environment is named for its first package.
_TRANSFORMERS = "sentence-transformers mosec fastapi orjson uvicorn[standard]"
_INFINITY_EMB = "infinity-emb[server,torch,optimum]"


def _for_infinity(body: bytes) -> bytes:
    return as_body("input", [json.loads(body)["text"]])


def _onnx_folder() -> Path:
    """With the fp32 graph alone. Given the whole repository, infinity-emb would pick a quantised one."""
    folder = platformdirs.user_cache_path("deferral") / "peers" / "encoder"
    folder.mkdir(parents=True, exist_ok=True)
    for file in _ONNX_FILES:
        if not (copy := folder / Path(file).name).exists():
            shutil.copyfile(hf_hub_download(_ENCODER_IN_ONNX, file), copy)
    return folder


class Peer(NamedTuple):
    packages: str  # With none, it runs in Deferral's own environment.
    arguments: str
    body: Callable[[bytes], bytes] = bytes  # From what Deferral is sent.
    runs: str = "bundle"
    batches: bool = True
    forks: bool = True  # Otherwise its one process has a thread for each core.
    path: str = "/predict"
    folder: Callable[[], Path] | None = None  # To start it in.


# LitServe and BentoML take no bare image, and JSON is quicker in them than a form.
PEERS = {
    "mosec": Peer("mosec", _MOSEC),
    "LitServe": Peer("litserve", f"-m {_PEERS}.on_litserve", lambda image: json.dumps(as_json(image)).encode()),
    "BentoML": Peer(
        "bentoml",
        f"-m bentoml serve {_PEERS}.on_bentoml:Classifier --host 127.0.0.1 --port PORT",
        lambda image: as_body("image", [as_json(image)["image"]]),
    ),
    "FastAPI": Peer("", _FASTAPI, batches=False),
    "mosec+sentence-transformers": Peer(_TRANSFORMERS, _MOSEC, runs="encoder"),
    "FastAPI+sentence-transformers": Peer(_TRANSFORMERS, _FASTAPI, runs="encoder", batches=False),
    "infinity-emb": Peer(
        _INFINITY_EMB, f"{_INFINITY} --model-id {ENCODER}", _for_infinity, "encoder", forks=False, path="/embeddings"
    ),
    "infinity-emb+ONNX": Peer(
        _INFINITY_EMB,
        f"{_INFINITY} --engine optimum --pooling-method mean --model-id .",
        _for_infinity,
        "encoder",
        forks=False,
        path="/embeddings",
        folder=_onnx_folder,  # It finds a local graph only in its working folder.
    ),
}


def start(name: str, served: Served, body: bytes, batch: int) -> Running:
    peer = PEERS[name]
    workers = cpu_count() if peer.forks else 1
    threads = cpu_count() // workers
    settings = served._asdict() | {"workers": workers, "batch": batch, "threads": threads}
    settings |= {"runs": peer.runs, "encoder": ENCODER}
    env = {f"BENCHMARK_{key.upper()}": str(value) for key, value in settings.items()}
    python = environment(peer, gpu=served.device == "cuda")
    command = [str(python), *(word.format(**settings) for word in peer.arguments.split())]
    return Running(
        command, env | {"OMP_NUM_THREADS": str(threads)}, peer.body(body), peer.path, peer.folder and peer.folder()
    )


def environment(peer: Peer, *, gpu: bool) -> Path:
    """Its python. Whatever decodes and scores a bundle is installed at the versions that Deferral has here."""
    if not (wanted := peer.packages.split()):
        return Path(sys.executable)
    folder = platformdirs.user_cache_path("deferral") / "peers" / wanted[0].partition("[")[0]
    if peer.runs == "bundle":
        runtime = packages_distributions()["onnxruntime"][0]
        wanted += ["orjson", "pydantic", "uvicorn[standard]"]
        wanted += [f"{name}=={version(name)}" for name in ("numpy", "pillow", "pybase64", "tokenizers")]
        wanted += [f"{runtime}{'[cuda,cudnn]' * gpu}=={version(runtime)}"]
    record = folder / "installed"
    if not record.exists() or record.read_text().split() != wanted:
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *wanted], check=True)
        record.write_text(" ".join(wanted))
    return folder / "bin/python"
