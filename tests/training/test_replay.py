import io
import json
import threading
import time
from contextlib import redirect_stdout
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from model_store.manifest import FittedExpert
from model_store.rule import Pricing
from model_store.store import Store
from tests.kit.bundles import CLASSES, HARD, picture, publish, publish_team
from tests.kit.forked import run_module
from tests.kit.in_process import InProcess
from training.data import DataOptions
from training.evaluation.pricing import bundle_rule
from training.replay import main
from training.report.row_choice import prepare as prepare_trial

# The model says "cat" to every image, and defers the hard ones at c0 = 0.1.
TABLE = """image,truth,expert,split
easy.png,cat,dog,test
easy.png,dog,dog,test
hard.png,dog,dog,test
hard.png,dog,fox,test
hard.png,dog,,test
easy.png,fox,fox,train
easy.png,fox,fox,validation
"""


def prepare(folder, **fields):
    (folder / "easy.png").write_bytes(picture(confidence=0.96))
    (folder / "hard.png").write_bytes(picture(confidence=0.4, expert_accuracy=0.8))
    (folder / "pets.csv").write_text(TABLE)
    options = DataOptions(data=str(folder / "pets.csv"), label_column="truth")
    publish(folder / "models", recipe={"data": options.model_dump(mode="json")}, **fields)


def replay(url, *flags):
    """The command's exit status, and all that it says."""
    with redirect_stdout(io.StringIO()) as output:
        try:
            main(["--url", url, *map(str, flags)])
        except SystemExit as stop:
            return 1, " ".join(f"{output.getvalue()} {stop.code}".split())
    return 0, " ".join(output.getvalue().split())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    prepare(folder)
    with InProcess(folder) as server:
        yield server


def test_deferred_rows_are_scored_with_the_datas_answers_or_else_the_estimate(server, tmp_path):
    status, output = replay(server.url, "--save-sample", tmp_path / "new/sample.png")
    assert status == 0, output
    # Right: 1, 0, 1, 0 and an estimated 0.8. Three consultations at 0.1.
    assert "requests 5 deferral rate 60.0% accuracy 56.0% system cost 50.00" in output
    assert "column 'expert': 2." in output
    assert "estimate of its accuracy: 1." in output
    assert (tmp_path / "new/sample.png").read_bytes() == picture(confidence=0.4, expert_accuracy=0.8)


def test_answer_settles_only_its_own_cases(server):
    other = server.predict(HARD)["id"]
    pending = server.get("/stats")["pending"]
    assert "Answered 2 of the 3 cases" in replay(server.url, "--answer")[1]
    assert server.get("/stats")["pending"] == pending + 1
    assert server.get(f"/decisions/{other}")["status"] == "pending"


def test_truth_and_audits_give_the_service_its_realised_figures(tmp_path):
    prepare(tmp_path, expert=FittedExpert(kind="specialist", name="specialist:3:1", simulated=True))
    with InProcess(tmp_path) as server:
        server.set_policy(audit_rate=1)
        output = replay(server.url, "--answer", "--truth")[1]
        stats = server.get("/stats")
        assert server.get("/stats/now")["queue"]["open"] == 0
    assert "Answered 3 of the 3 cases" in output
    assert "Audits answered, playing the simulated expert specialist:3:1: 2." in output
    assert "system cost 26.00" in output
    assert stats["system_cost"]["realized"]["value"] == pytest.approx(26)
    assert stats["accuracy"]["model"]["value"] == pytest.approx(0.2)


def test_truth_carries_the_datas_expert_to_a_service_that_has_none(tmp_path):
    prepare(tmp_path)
    with InProcess(tmp_path, "--expert", "none") as server:
        assert replay(server.url, "--truth")[0] == 0
        expert = server.get("/stats")["accuracy"]["expert_on_deferred"]
    assert (expert["value"], expert["rows"]) == (0.5, 2)


def test_a_limit_spreads_over_the_split(server):
    assert "requests 2 deferral rate 50.0% accuracy 100.0% system cost 5.00" in replay(server.url, "--limit", 2)[1]


def test_a_refused_image_is_named_by_its_row(server):
    (server.folder / "bad.csv").write_text("image,truth,split\npets.csv,cat,test\n")
    status, output = replay(server.url, "--data", server.folder / "bad.csv")
    assert status == 1
    assert f"error: line 2 of {server.folder / 'bad.csv'}" in output
    assert "not an image" in output


def test_an_expert_that_answers_in_the_reply_is_scored_on_its_own_label(tmp_path):
    prepare(tmp_path)
    publish(tmp_path / "models", "big", shift=1)
    with InProcess(tmp_path, "--expert", "model:big") as server:
        assert "accuracy 80.0% system cost 26.00" in replay(server.url)[1]


def test_a_specialist_is_played_again_and_called_simulated(tmp_path):
    prepare(tmp_path, expert=FittedExpert(kind="specialist", name="specialist:3:1", simulated=True))
    with InProcess(tmp_path) as server:
        output = replay(server.url, "--answer")[1]
    assert "accuracy 80.0% system cost 26.00" in output
    assert "Answered 3 of the 3 cases that this queued, playing the simulated expert specialist:3:1" in output
    status, output = replay(server.url)
    assert status == 1
    assert output.startswith("error: no reply from the service")


def test_a_busy_service_is_asked_again_when_it_says(server):
    arrivals = []

    class BusyOnce(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, server.get("/model"))

        def do_POST(self):
            image = self.rfile.read(int(self.headers["Content-Length"]))
            arrivals.append(time.monotonic())
            self.reply(*((503, {}) if len(arrivals) == 1 else (200, server.predict(image))))

        def reply(self, status, document):
            self.send_response(status)
            self.send_header("Retry-After", "2")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    with HTTPServer(("127.0.0.1", 0), BusyOnce) as front:
        threading.Thread(target=front.serve_forever, daemon=True).start()
        output = replay(f"http://127.0.0.1:{front.server_port}", "--limit", 1)[1]
        front.shutdown()
    assert "requests 1 deferral rate 0.0% accuracy 100.0%" in output
    assert arrivals[1] - arrivals[0] >= 2


def test_a_key_comes_from_the_environment(tmp_path, monkeypatch):
    prepare(tmp_path)
    key = run_module("service.keys", "create", "me", "--role", "admin", cwd=tmp_path).stdout
    with InProcess(tmp_path) as server:
        assert "DEFERRAL_KEY" in replay(server.url)[1]
        monkeypatch.setenv("DEFERRAL_KEY", key)
        assert "requests 5" in replay(server.url)[1]


def test_other_data_need_not_have_a_column_that_the_fit_ignored(tmp_path):
    prepare(tmp_path)
    fitted = DataOptions(data="elsewhere.csv", label_column="truth", ignore=("id",))
    publish(tmp_path / "models", "ignoring", recipe={"data": fitted.model_dump(mode="json")})
    with InProcess(tmp_path, "--model", "ignoring") as server:
        assert "requests 5 deferral rate 60.0%" in replay(server.url, "--data", tmp_path / "pets.csv")[1]


def test_a_team_is_played_to_the_cost_that_the_service_and_the_report_give(tmp_path):
    random, lines = np.random.default_rng(0), ["cat,dog,fox,junior,senior,label,expert:senior,expert:junior,split"]
    for index in range(70):
        p, skills = random.dirichlet(np.ones(3)), random.uniform(0.6, 0.95, 2)
        truth = random.choice(CLASSES, p=p)
        answers = [truth if random.random() < skill else random.choice(CLASSES) for skill in skills[::-1]]
        lines.append(",".join(map(str, [*p, *skills, truth, *answers, "test" if index < 40 else "validation"])))
    (data := tmp_path / "team.csv").write_text("\n".join(lines))
    bundle, costs = publish_team(tmp_path / "models"), {"dog": {"cat": 6}}
    rule = bundle_rule(bundle, Pricing(0.02, costs, True, 2, {bundle.manifest.experts[1]: 0.08}))
    work = prepare_trial(bundle, Store(tmp_path), {"data": str(data)}, None, "cpu", rule).test.by_rule(0.02)
    assert work.asked.sum() > work.deferred.sum() > 0
    policy = {"c0": 0.02, "costs": costs, "combine": True, "max_experts": 2, "experts": {"senior": {"c0": 0.08}}}
    with InProcess(tmp_path) as server:
        assert server.http.patch("/policy", json=policy | {"audit_rate": 1}).is_success
        output = replay(server.url, "--data", data, "--answer", "--truth")[1]
        decisions = server.http.get("/decisions", params={"limit": 100}).json()["decisions"]
        unplayed = replay(server.url, "--data", data)[1]
    assert f"system cost {100 * work.costs.mean():.2f}" in output
    assert f"Answered {work.asked.sum():.0f} of the {work.asked.sum():.0f} cases" in output
    assert np.mean([each["cost"]["realized"] for each in decisions if each["decision"] == "defer"]) == pytest.approx(
        work.costs[work.deferred].mean()
    )
    assert f"Audits answered, playing the data's experts: {(~work.deferred).sum()}." in output
    assert "unfinished" not in output
    assert f"Caution: {work.deferred.sum()} decisions are unfinished" in unplayed


def test_with_no_truth_a_replay_gives_agreement(server):
    (log := server.folder / "log.csv").write_text("image,truth,expert,split\neasy.png,,cat,test\nhard.png,,dog,test\n")
    status, said = replay(server.url, "--data", log)
    assert (status, "agreement 100.0%" in said, "accuracy" in said) == (0, True, False), said
