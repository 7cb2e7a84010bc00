"""Installs the chart and a stand-in for the Hub on the cluster that KUBECONFIG names. See README.md."""

import json
import os
import subprocess

import pytest

from e2e.hub import Hub
from e2e.kube import ROOT, name_of, new_namespace, run
from e2e.model import OTHER_TINY, TINY
from e2e.network import Network, namespace_for_networks
from e2e.nodes import Nodes

REQUIRED = ("KUBECONFIG", "E2E_OPERATOR_IMAGE", "E2E_RUNTIME_IMAGE", "E2E_VALKEY_IMAGE")


@pytest.fixture(scope="session", autouse=True)
def _environment():
    # The suite taints nodes, so it never falls back on the developer's everyday cluster.
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        pytest.exit(f"set {', '.join(missing)}, or run `make e2e`; see e2e/README.md", returncode=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        for kinds in ("din,shardgroups", "pods"):  # the CRDs may not be installed yet
            command = ["kubectl", "get", kinds, "--all-namespaces", "--output=wide"]
            state = subprocess.run(command, capture_output=True, text=True)
            report.sections.append((kinds, state.stdout + state.stderr))
        for pod in json.loads(
            run("kubectl", "get", "pods", "-A", "-l", "app.kubernetes.io/name=din", "-ojson")
        )["items"]:
            command = ["kubectl", "logs", "-n", pod["metadata"]["namespace"], name_of(pod), "--tail=40"]
            log = subprocess.run([*command, "--request-timeout=5s"], capture_output=True, text=True)
            report.sections.append((f"log of {name_of(pod)}", log.stdout + log.stderr))
    return report


@pytest.fixture(scope="session")
def nodes():
    with new_namespace(level="privileged") as kubectl:
        yield Nodes(
            kubectl, [name_of(node) for node in kubectl.items("nodes") if not node["spec"].get("taints")]
        )


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    from tests.support.models import make_checkpoint  # imports torch

    return {
        model: make_checkpoint(tmp_path_factory.mktemp("model"), "llama", seed)
        for seed, model in enumerate((TINY, OTHER_TINY))
    }


@pytest.fixture(scope="session")
def hub(nodes, checkpoints):
    hub = Hub(nodes.kubectl, nodes.safe)
    hub.start()
    for model, folder in checkpoints.items():
        hub.publish(model, folder)
    return hub


@pytest.fixture(scope="session")
def operator(hub):
    """kubectl for the namespace in which the chart is installed, as the release `din`."""
    runtime = {
        "cpuImage": os.environ["E2E_RUNTIME_IMAGE"],
        "cudaImage": "localhost/din-cuda:absent",  # the GPUs are fake, so nothing could run on them
        "valkeyImage": os.environ["E2E_VALKEY_IMAGE"],
        "rotationStepSeconds": 10,
        "env": [
            {"name": "HF_ENDPOINT", "value": hub.url},
            {"name": "HF_HUB_DOWNLOAD_TIMEOUT", "value": "300"},  # some tests hold downloads up
            {"name": "OMP_NUM_THREADS", "value": "1"},  # all the nodes share one machine's cores
        ],
    }
    placement = {"nodeSelector": {"kubernetes.io/hostname": hub.node}}
    values = {"operator": {"image": os.environ["E2E_OPERATOR_IMAGE"], **placement}, "runtime": runtime}
    with new_namespace() as kubectl:
        release = ["din", "--namespace", kubectl.namespace]
        run(
            "helm", "install", *release, ROOT / "charts/din", "--values=-", "--wait", stdin=json.dumps(values)
        )
        yield kubectl
        run("helm", "uninstall", *release)
        kubectl("delete", "--filename", ROOT / "crds", "--wait=false")


@pytest.fixture
def kubectl(operator):
    with namespace_for_networks() as kubectl:
        yield kubectl


@pytest.fixture
def network_named(kubectl, hub):
    return lambda name: Network(kubectl, name, hub.kubectl)


@pytest.fixture(scope="session")
def _shared(operator, hub, nodes):
    with namespace_for_networks() as kubectl:
        network = Network(kubectl, "tiny", hub.kubectl)
        network.start_scheduler(nodes)
        yield network


@pytest.fixture
def tiny(_shared):
    """A network of two stages, ready. The tests share it, and each finds it with this spec."""
    unset = dict.fromkeys(("stageReplicas", "image", "tlsSecret", "prefill", "draft"))
    _shared.edit(stages=2, replicas=1, schedulers=1, model={"id": TINY}, **unset)
    _shared.wait_until_ready()
    return _shared
