"""`deferral demo`, run as a user would from an empty folder."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from deferral.demo import stages
from tests.kit.peer import Peer
from tests.kit.server import eventually, inherited

COMMAND = [sys.executable, "-m", "deferral", "demo"]


@contextmanager
def demo(folder, **variables):
    """What it printed, and a client of its service."""
    log, no_browser = folder / "printed.txt", {"DISPLAY": "", "WAYLAND_DISPLAY": "", "SSH_CONNECTION": "test"}
    environment = inherited() | no_browser | {"DEFERRAL_CACHE": str(folder / "cache")} | variables
    with (
        log.open("w") as output,
        subprocess.Popen([*COMMAND, "--port", "0"], cwd=folder, env=environment, stdout=output, stderr=output) as run,
    ):
        try:
            eventually(lambda: run.poll() is not None or "Ctrl-C" in log.read_text(), 400)
            assert run.poll() is None, log.read_text()
            url = re.search(r"The console: +(\S+)", log.read_text())[1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
                yield log.read_text(), http
        finally:
            run.send_signal(signal.SIGTERM)
        assert run.wait(60) == 0
    assert "stopping once" in (folder / "demo" / "service.log").read_text()


def test_the_demo_wins_fills_the_console_and_keeps_it_for_the_next_run(tmp_path, monkeypatch, capsys):
    with Peer() as outside:
        elsewhere = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "DEFERRAL_WEBHOOK_URL"), outside.url)
        with demo(tmp_path, **elsewhere) as (printed, http):
            ours, threshold = (
                float(re.search(rf"^  {row} +([\d.]+)", printed, re.MULTILINE)[1])
                for row in ("Deferral", "A tuned confidence threshold")
            )
            assert ours < threshold
            stats = http.get("/stats").json()
            assert float(re.search(r"system cost +([\d.]+)", printed)[1]) == pytest.approx(ours, abs=0.25)
            assert stats["system_cost"]["realized"]["value"] == pytest.approx(ours, abs=1)
            assert list(stats["experts"]) == ["simulated-ann", "simulated-bob"]
            assert all(each["spent"] and each["pending"] for each in stats["experts"].values())

            monkeypatch.setattr(stages, "_MINUTES_OF_TRAFFIC", 1)
            monkeypatch.setattr(stages, "_PAUSE_SECONDS", 0)
            stages.keep_sending(str(http.base_url), tmp_path / "demo")
            later = http.get("/stats").json()
            assert (later["requests"], later["pending"]) == (stats["requests"] + 100, stats["pending"])
            assert later["savings"]["cost_against_model"]["money"]["low"] > 0

            digit = (tmp_path / "demo" / "digit.png").read_bytes()
            assert http.post("/predict", content=digit).json()["decision"] == "defer"
            http.patch("/policy", json={"mistake_value": 2}).raise_for_status()
        assert outside.calls == []

    with demo(tmp_path) as (again, http):
        assert again.partition("The ledger has")[0] == printed.partition("Sending test rows")[0]
        assert http.get("/stats").json()["requests"] == later["requests"] + 1
        assert http.get("/policy").json()["mistake_value"] == 2
        assert http.get("/model").json()["version"] == 1
        stages.keep_sending(f"{http.base_url}/mistaken", tmp_path / "demo")
        assert "No more digits will be sent" in capsys.readouterr().out


def test_a_port_or_folder_that_cannot_be_used_is_named_before_the_fit(tmp_path):
    (tmp_path / "file").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, advice in [([taken.getsockname()[1]], "PORT=8001"), ([0, "--folder", "file/in"], "--folder")]:
            run = subprocess.run([*COMMAND, "--port", *map(str, flags)], cwd=tmp_path, capture_output=True, text=True)
            assert (run.returncode, run.stdout, len(run.stderr.splitlines())) == (1, "", 1)
            assert advice in run.stderr
