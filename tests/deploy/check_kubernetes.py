"""The manifests, against a real API server with Pod Security on. No pod runs. Started by deploy/check.sh."""

import json
import secrets
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest
import yaml

from tests.deploy.dockerfile import ROOT
from tests.deploy.stand_in import free_port, in_background, manifests
from tests.kit.programs import require_program
from tests.kit.server import eventually

FOLDERS = ["base", "gpu", "train", "learn", "shell"]
KUBERNETES = ROOT / "deploy/kubernetes"
# Its own, so that no cluster of yours is touched.
KUBECONFIG = """
apiVersion: v1
kind: Config
current-context: check
contexts: [{{name: check, context: {{cluster: check, user: check}}}}]
clusters: [{{name: check, cluster: {{server: "https://127.0.0.1:{port}", certificate-authority: apiserver.crt}}}}]
users: [{{name: check, user: {{token: "{token}"}}}}]
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def kubectl(cluster):
    folder, token = cluster, secrets.token_hex()
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    (folder / "tokens").write_text(f"{token},check,check,system:masters\n")
    (folder / "kubeconfig").write_text(KUBECONFIG.format(port=port, token=token))
    subprocess.run([require_program("openssl"), "genrsa", "-out", folder / "signing.key"], check=True)
    flags = ["--kubeconfig=kubeconfig", "--cache-dir=cache", "--warnings-as-errors"]

    def run(*arguments, document=None, check=True):
        command = [require_program("kubectl"), *flags, *arguments]
        result = subprocess.run(command, cwd=folder, input=json.dumps(document), capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    with ExitStack() as stack:
        for command in [
            f"etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}",
            f"""kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} --cert-dir=.
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
            --token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=check
            --service-account-key-file=signing.key --service-account-signing-key-file=signing.key""",
        ]:
            stack.enter_context(in_background(command.split(), folder))
        eventually(lambda: run("get", "--raw=/readyz", check=False).returncode == 0, 120)
        run("apply", "-f", KUBERNETES / "base/namespace.yaml")
        run("-n", "deferral", "create", "serviceaccount", "default")  # A controller's job, and none runs here.
        yield run


def pod_of(folder):
    workloads = [each for each in manifests(folder) if each["kind"] in ("Deployment", "Job")]
    workload = max(workloads, key=lambda each: each["metadata"]["name"])  # The learner, rather than the base's.
    template = workload["spec"]["template"]
    metadata = template["metadata"] | {"name": folder, "namespace": workload["metadata"]["namespace"]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_server_takes_it_with_no_warning(kubectl, folder):
    applied = kubectl("apply", "--dry-run=server", "--validate=strict", "-k", KUBERNETES / folder)
    assert applied.stdout.count("(server dry run)") == len(manifests(folder))


@pytest.mark.parametrize("folder", FOLDERS)
def test_its_pod_is_admitted_as_restricted(kubectl, folder):
    # Pod Security is enforced on pods alone, and only warns of a Deployment or a Job.
    pod = pod_of(folder)
    kubectl("create", "--dry-run=server", "-f", "-", document=pod)
    del pod["spec"]["securityContext"]
    refusal = kubectl("create", "--dry-run=server", "-f", "-", document=pod, check=False)
    assert 'is forbidden: violates PodSecurity "restricted' in refusal.stderr


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_service_s_address_is_not_injected_as_deferral_port(folder):
    assert pod_of(folder)["spec"]["enableServiceLinks"] is False


def test_the_gpu_overlay_can_replace_the_base(kubectl):
    for folder in ("base", "gpu"):
        kubectl("apply", "-k", KUBERNETES / folder)
    kubectl("-n", "deferral", "delete", "hpa", "deferral")
    deployment = json.loads(kubectl("-n", "deferral", "get", "deployment", "deferral", "-o", "json").stdout)
    assert deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"


def test_prometheus_finds_each_replica_though_unready_and_no_other_pod(kubectl, cluster, tmp_path):
    port = free_port()
    for folder in FOLDERS:
        pod = pod_of(folder)
        # Prometheus scrapes what it finds, so each pod's address is its own.
        pod["spec"]["containers"][0]["ports"] = [{"name": "http", "containerPort": port}]
        kubectl("create", "-f", "-", document=pod)
        running = json.dumps({"status": {"phase": "Running", "podIP": "127.0.0.1"}})
        kubectl("-n", "deferral", "patch", "pod", folder, "--subresource=status", "-p", running)
    config = yaml.safe_load((ROOT / "deploy/prometheus/kubernetes.yml").read_text())
    config["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster / "kubeconfig")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def found():
        with suppress(httpx.HTTPError):
            reply = httpx.get(f"http://127.0.0.1:{port}/api/v1/targets", trust_env=False).raise_for_status()
            return {
                (each["labels"]["job"], each["labels"]["instance"]) for each in reply.json()["data"]["activeTargets"]
            }

    with in_background(["prometheus", f"--web.listen-address=127.0.0.1:{port}"], tmp_path):
        eventually(lambda: found() == {("deferral", "base"), ("deferral", "gpu")}, 60)
