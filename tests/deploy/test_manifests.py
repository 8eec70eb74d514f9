"""That the Dockerfile and deploy/ agree with the product and each other. deploy/check.sh runs them for real."""

import re
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from service.api.middleware.access import PUBLIC, RULES
from service.experts import KINDS
from service.process.worker import DRAIN_SECONDS
from service.settings import Settings
from tests.deploy.dockerfile import ROOT, STAGES
from training import fit

DEPLOY = ROOT / "deploy"


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SERVICES = read("compose.yaml")["services"]
TEMPLATE = read("kubernetes/base/deployment.yaml")["spec"]["template"]
(CONTAINER,) = TEMPLATE["spec"]["containers"]
CONFIG = dict(
    each.split("=") for each in read("kubernetes/base/kustomization.yaml")["configMapGenerator"][0]["literals"]
)
PAGES = [ROOT / "docs/how-to/deploy.md", ROOT / "docs/reference/deployment.md"]
EVERYTHING = "\n".join(path.read_text() for path in [ROOT / "Dockerfile", *PAGES, *DEPLOY.rglob("*.yaml")])


def sources(service):
    """For each path in a Compose service's container, the file or volume behind it."""
    return {mount.split(":")[1]: mount.split(":")[0] for mount in SERVICES[service]["volumes"]}


def test_every_variable_is_a_setting():
    settings = {f"DEFERRAL_{name.upper()}" for name in Settings.model_fields}
    assert set(re.findall(r"\bDEFERRAL_\w+", EVERYTHING)) - settings == {"DEFERRAL_KEY"}  # training.replay's.


def test_the_training_job_gives_real_flags():
    (container,) = read("kubernetes/train/job.yaml")["spec"]["template"]["spec"]["containers"]
    assert container["command"][:3] == ["python", "-m", fit.__name__]
    assert fit.parser().parse_args(container["command"][3:]).name == CONFIG["DEFERRAL_MODEL"]


def test_the_learner_gives_real_flags_and_gets_no_traffic(monkeypatch):
    template = read("kubernetes/learn/deployment.yaml")["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert container["command"][:2] == [*PROJECT["project"]["scripts"], "serve"]
    monkeypatch.setattr("sys.argv", container["command"][1:])
    assert Settings.from_command_line("serve").learn
    assert read("kubernetes/base/service.yaml")["spec"]["selector"] != template["metadata"]["labels"]


def test_probes_ask_routes_that_need_no_key():
    paths = [CONTAINER[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
    paths.append(re.search(r"'GET', '(.*?)'", STAGES["cpu"].health_check[-1])[1])
    assert [RULES["GET", path] for path in paths] == [PUBLIC] * 4


def test_everything_looks_for_the_service_on_the_image_s_port():
    port = STAGES["cpu"].environment["DEFERRAL_PORT"]
    assert CONTAINER["ports"] == [{"name": "http", "containerPort": int(port)}]
    assert SERVICES["service"]["ports"][0].endswith(f":{port}")
    assert read("prometheus/prometheus.yml")["scrape_configs"][0]["static_configs"] == [
        {"targets": [f"service:{port}"]}
    ]


def test_a_replica_is_not_killed_before_it_has_drained():
    drain = DRAIN_SECONDS + max(kind.Options.model_construct().longest_wait_seconds for kind in KINDS.values())
    delay = float(CONFIG["DEFERRAL_STOP_DELAY_SECONDS"])
    assert TEMPLATE["spec"]["terminationGracePeriodSeconds"] > delay + drain
    assert int(SERVICES["service"]["stop_grace_period"].removesuffix("s")) > drain


def test_images_name_this_version_and_real_targets():
    tags = set(re.findall(r"/deferral:([\d.]+)-(\w+)", EVERYTHING))
    assert tags == {(PROJECT["project"]["version"], target) for target in ("cpu", "cuda", "train")}
    assert {target for _, target in tags} <= STAGES.keys()


@pytest.mark.parametrize("target", ["cpu", "cuda", "train"])
def test_a_target_installs_real_extras_and_only_training_has_torch(target):
    extras = STAGES[target].builder.extras
    assert extras <= PROJECT["project"]["optional-dependencies"].keys()  # pip only warns of an unknown one.
    assert ("postgres" in extras, "gpu" in extras, "train" in extras) == (True, target == "cuda", target == "train")
    assert "heic" not in extras  # Its wheels are under the GPL.


@pytest.mark.parametrize("target", ["cuda", "train"])
def test_a_target_for_a_gpu_finds_the_driver_where_gke_mounts_it(target):
    assert "/usr/local/nvidia/lib64" in STAGES[target].environment["LD_LIBRARY_PATH"].split(":")


def test_training_has_a_compiler_for_triton_and_gives_up_root():
    assert {"gcc", "libc6-dev"} <= set(" ".join(STAGES["train"].every("RUN")).split())
    assert STAGES["train"].every("USER")[-1] == STAGES["cpu"].every("USER")[-1] != "root"


def test_a_build_is_given_the_package_and_nothing_else():
    needed = {
        "pyproject.toml",
        "deploy/constraints.txt",
        PROJECT["project"]["readme"],
        *PROJECT["project"]["license-files"],
        *PROJECT["project"]["license-files"],
        *PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"],
    }
    patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert patterns[0] == "*"
    assert {pattern[1:] for pattern in patterns if pattern.startswith("!")} == needed
    assert {name for copy in STAGES["cpu"].builder.every("COPY") for name in copy.split()[:-1]} == needed


def test_compose_publishes_on_loopback_alone_and_never_the_database():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert "ports" not in SERVICES["postgres"]


def test_the_files_that_compose_mounts_exist():
    # Docker would make an empty folder in the place of each.
    files = [each for name in SERVICES for each in sources(name).values() if each.startswith(".")]
    assert files
    assert [each for each in files if not (DEPLOY / each).is_file()] == []


def test_grafana_is_given_the_dashboard_and_prometheus():
    home = SERVICES["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert sources("grafana")[home] == "./grafana/dashboard.json"
    assert read("grafana/dashboards.yml")["providers"][0]["options"]["path"] == str(Path(home).parent)
    url = urlsplit(read("grafana/datasources.yml")["datasources"][0]["url"])
    assert SERVICES[url.hostname]["ports"][0].endswith(f":{url.port}")
