"""Where a request's CPU time goes, beside the bare loop's. py-spy samples the workers' stacks while wrk loads them."""

import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from joblib.externals.loky import cpu_count

from benchmarks.serving.figures import print_table
from benchmarks.serving.limit import bare_loop
from benchmarks.serving.load import encoded, wrk
from benchmarks.serving.plan import Plan
from benchmarks.serving.servers import Running
from model_store.runtime import Runtime

_HTTP, _DECODING, _MODEL = "HTTP, sockets and the event loop", "Decoding", "The model"
# In a request's order. A sample counts for the innermost of its frames, "function (file:line)", that has a mark.
# A frame with the marks of two stages counts for the earlier.
_STAGES = {
    _HTTP: ("service/process/", "uvicorn/", "DirectRouting."),
    "Parsing the body": ("_read (", "PredictRequest.", "predict/payloads.py"),
    _DECODING: ("Pipeline._decode (", "service/models/decoding.py"),
    "Batching and threads": (
        "service/prediction/pipeline.py",
        "scheduling/batching.py",
        "scoring.py",
        "futures/thread.py",
    ),
    _MODEL: ("model_store/runtime/",),
    "The rule": ("service/policy/ranking.py", "model_store/rule/"),
    "Limits, and making the decision": ("prediction/decide.py", "prediction/columns.py", "prediction/turns.py"),
    "Writing the ledger": ("service/ledger/",),
    "Building the reply": ("prediction/outcome.py", "predict/routes.py"),
    "Metrics": ("prometheus_client/",),
}
_CONNECTIONS, _BATCH = 128, 32


def stages(plan: Plan) -> None:
    workloads = {
        "32 px image": ("resnet8", plan.small_images),
        "Census row": ("census", plan.rows),
        "Text, int8": ("banking77-int8", plan.texts),
    }
    columns: dict[str, dict[str, float]] = {}
    for title, (model, bodies) in workloads.items():
        with closing(plan.deferral(model, bodies)) as running:
            columns[title] = _served(running, bodies, plan.seconds * 2)
        columns[f"{title}, bare"] = _bare(plan, model, bodies)
    lines = [[name, *(f"{each[name]:,.0f}" if name in each else "" for each in columns.values())] for name in _STAGES]
    lines.append(["In all", *(f"{sum(each.values()):,.0f}" for each in columns.values())])
    print_table("Microseconds of CPU for each request", ["", *columns], lines)


def _stage_of(stack: str) -> str:
    frames = reversed(stack.split(";"))
    return next((name for frame in frames for name, marks in _STAGES.items() if any(m in frame for m in marks)), _HTTP)


def _served(running: Running, bodies: Sequence[bytes], seconds: int) -> dict[str, float]:
    """Returns each stage's microseconds. The total is from a run with no sampling, which takes a share of the cores."""
    running.load(bodies, _CONNECTIONS, 1)
    with running.awake():
        before = running.cpu_seconds()
        requests = wrk(running.url + running.path, bodies, _CONNECTIONS, seconds).rate * seconds
        microseconds = (running.cpu_seconds() - before) / requests * 1e6
    with running.awake(), tempfile.NamedTemporaryFile("r") as stacks:
        flags = f"--pid {running.process.pid} --duration {seconds} --rate 250 --subprocesses --nonblocking --format raw"
        command = [
            Path(sys.executable).with_name("py-spy"),
            "record",
            *flags.split(),
            "--full-filenames",
            "-o",
            stacks.name,
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sampler:
            wrk(running.url + running.path, bodies, _CONNECTIONS, seconds)
        if sampler.returncode:
            raise SystemExit("py-spy failed; it needs the right to read other processes' memory")
        samples: Counter[str] = Counter()
        for line in Path(stacks.name).read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            samples[_stage_of(stack)] += int(count)
    return {name: microseconds * samples[name] / samples.total() for name in _STAGES}


def _bare(plan: Plan, model: str, bodies: Sequence[bytes]) -> dict[str, float]:
    bundle = plan.bundle(model)
    runtime, nanoseconds = Runtime(bundle.model_path, plan.device, threads=1, max_batch=_BATCH), Counter[str]()
    for start in range(0, 1024, _BATCH):
        started = time.process_time_ns()
        tensors = encoded(bundle.manifest.input, bodies[start : start + _BATCH])
        decoded = time.process_time_ns()
        runtime.score(tensors)
        nanoseconds.update({_DECODING: decoded - started, _MODEL: time.process_time_ns() - decoded})
    microseconds = cpu_count() / bare_loop(plan.served(model), bodies, _BATCH, plan.seconds).rate * 1e6
    return {name: microseconds * each / nanoseconds.total() for name, each in nanoseconds.items()}
