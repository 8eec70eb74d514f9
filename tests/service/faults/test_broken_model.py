import onnx.parser
import pytest

from tests.kit.bundles import EASY, HARD, ROW, publish, row
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")

# `class` picks the probabilities, so a 3 fails inside onnxruntime; a confidence over 1 gives NaN.
FRAGILE = """
    <ir_version: 9, opset_import: ["" : 17]>
    scores (float[N, 3] input)
        => (float[N, 3] probabilities, float[N] confidence, float[N] expert_accuracy, float[N] gain) {
        first, second, third = Split<axis=1>(input)
        axis = Constant<value=int64[1] {1}>()
        confidence = Squeeze(first, axis)
        expert_accuracy = Squeeze(second, axis)
        top = Constant<value=float {TOP}>()
        room = Sub(top, confidence)
        gain = Sqrt(room)
        column = Squeeze(third, axis)
        index = Cast<to=7>(column)
        table = Constant<value=float[3, 3] {1, 0, 0, 0, 1, 0, 0, 0, 1}>()
        probabilities = Gather(table, index)
    }
"""

# Nothing outside a process can break its session, as a CUDA error does. This fails each run in the marked process.
BREAKABLE = """
import os, onnxruntime
run = onnxruntime.InferenceSession.run
def run_unless_broken(*arguments):
    if os.path.exists(f"broken-{os.getpid()}"):
        raise RuntimeError("an illegal memory access was encountered")
    return run(*arguments)
onnxruntime.InferenceSession.run = run_unless_broken
"""


@pytest.mark.process
def test_an_input_that_gives_nan_or_fails_the_run_harms_no_other(serve, store):
    publish(store, "rows", spec=ROW, model=onnx.parser.parse_model(FRAGILE.replace("TOP", "1")))
    server = serve("--model", "rows")
    inputs = [row(1, label=1), row(2), row(label=31337), row(1, label=2)]
    first, nan, failed, last = server.post("/predict/batch", inputs=inputs)["results"]
    assert (first["label"], nan["status"], failed["status"], last["label"]) == ("dog", 500, 500, "fox")
    assert "NaN" in nan["detail"]
    assert server.http.post("/predict", json=row(2)).status_code == 500
    assert server.get("/readyz") == {"status": "ok"}
    assert server.get("/stats")["requests"] == 2
    assert "31337" not in server.log


def test_a_model_that_gives_only_nan_is_not_ready(serve, store):
    publish(store, "rows", spec=ROW, model=onnx.parser.parse_model(FRAGILE.replace("TOP", "-1")))
    server = serve("--model", "rows")
    unready = server.http.get("/readyz")
    assert (unready.status_code, "NaN" in unready.json()["detail"]) == (503, True)


@pytest.mark.process
def test_a_broken_session_turns_unready_and_its_worker_is_replaced(serve, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BREAKABLE)
    server = serve(env={"PYTHONPATH": str(tmp_path)})
    server.http.headers["connection"] = "close"
    case = server.predict(HARD)
    (tmp_path / f"broken-{server.worker_pids()[0]}").touch()
    assert server.http.post("/predict", content=EASY).status_code == server.http.get("/readyz").status_code == 503
    eventually(lambda: "starting another" in server.log)
    assert server.get("/readyz") == {"status": "ok"}
    assert server.predict(EASY)["label"] == "cat"
    assert server.review("dog")["id"] == case["id"]
