import ctypes.util
import os
import signal
import socket

import pytest
from joblib.externals.loky import cpu_count

from service.settings import default_workers
from tests.kit.bundles import EASY, publish
from tests.kit.driver import mock_driver
from tests.kit.server import Server, StartError, eventually

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.process
def test_defaults_and_variables(tmp_path, store):
    publish(store, "pets")
    with Server(tmp_path, env={"DEFERRAL_MODEL": "pets", "DEFERRAL_EXPERT": "none"}) as server:
        model = server.get("/model")
        assert (model["name"], model["expert"]["kind"]) == ("pets", "none")
        assert f"pets@1 runs on {model['device']}" in server.log
        assert server.get("/healthz") == server.get("/readyz") == {"status": "ok"}
    assert server.process.returncode == 0
    assert (tmp_path / "deferral-pets.db").exists()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        pytest.param(["--model", "absent"], "there is no model 'absent'", marks=pytest.mark.process),
        pytest.param(["--workers", "-1"], "--workers: input should be greater", marks=pytest.mark.process),
        (["--expert", "oracle"], "--expert must be"),
        (["--database", "sqlite://"], "needs a file"),
        (["--database", "mysql://localhost/x"], "must start with"),
        (["--database", "postgresql://me:p@ss@127.0.0.1/x"], "%40"),
        (["--database", "ledger.db"], "must be a URL"),
        (["--database", "sqlite:///{folder}/absent/ledger.db"], "can't open the database"),
        (["--database", "sqlite:///{folder}/models/default/1/manifest.json"], "the database can't be used"),
    ],
)
def test_a_bad_setting_ends_with_one_line(serve, tmp_path, flags, cause):
    with pytest.raises(StartError, match=cause) as failure:
        serve(*(each.format(folder=tmp_path) for each in flags))
    assert len(str(failure.value).splitlines()) == 1


@pytest.mark.process
def test_cuda_is_used_or_fails_loudly(serve):
    if ctypes.util.find_library("cuda"):
        assert serve("--device", "cuda").get("/model")["device"] == "cuda"
    else:
        with pytest.raises(StartError, match="--device cuda can't be used"):
            serve("--device", "cuda", "--workers", 2)


@pytest.mark.process
def test_auto_serves_on_the_cpu_when_a_driver_is_there_but_cuda_fails(tmp_path, store):
    with Server(
        tmp_path, env={"LD_LIBRARY_PATH": str(mock_driver(tmp_path).parent), "DEFERRAL_WORKERS": "0"}
    ) as server:
        assert server.get("/model")["device"] == "cpu"
        assert f"workers: {default_workers(cpu_count(), gpu=False)};" in server.log
        assert "CUDA can't be used" in server.log
        assert "no NVIDIA driver" not in server.log


@pytest.mark.databases("sqlite", "postgresql")
def test_a_database_refuses_another_model(serve, store):
    serve().stop()
    publish(store, "other")
    with pytest.raises(StartError, match="belongs to the model 'default', not 'other'"):
        serve("--model", "other")


@pytest.mark.process
def test_a_port_in_use_is_never_shared(serve):
    with pytest.raises(StartError, match="Address already in use"):
        serve("--workers", 2, "--port", serve("--workers", 2).port)


@pytest.mark.process
def test_a_dead_worker_is_replaced_however_many_tries_it_takes_and_its_counts_are_kept(serve, store):
    server = serve()
    server.predict(EASY, headers={"connection": "close"})
    away = store.rename(store.with_name("away"))
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    eventually(lambda: "starting another" in server.log and "the new worker failed" in server.log)
    away.rename(store)
    server.predict(EASY)
    assert server.metric("deferral_requests_total", decision="predict") == 2


@pytest.mark.process
def test_workers_free_the_port_when_their_supervisor_is_killed(serve):
    server = serve("--workers", 2)
    server.process.kill()

    def refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    assert eventually(refused)
