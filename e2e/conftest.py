"""Installs the chart and a stand-in for the Hub on the cluster that KUBECONFIG names. See README.md."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from e2e.kube import ROOT, Kubectl, name_of, run
from e2e.model import MODEL
from e2e.network import Network

REQUIRED = ("KUBECONFIG", "E2E_OPERATOR_IMAGE", "E2E_RUNTIME_IMAGE", "E2E_MODEL_FOLDER")


@pytest.fixture(scope="session", autouse=True)
def _environment():
    # The suite taints nodes, so it never falls back on the developer's everyday cluster.
    if missing := [name for name in REQUIRED if not os.environ.get(name)]:
        pytest.exit(f"set {', '.join(missing)}, or run `make e2e`; see e2e/README.md", returncode=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        state = run(
            "kubectl",
            "get",
            "din,shardgroups,pods",
            "--all-namespaces",
            "--output=wide",
            "--ignore-not-found",
        )
        report.sections.append(("cluster", state))
        for pod in json.loads(
            run("kubectl", "get", "pods", "-A", "-l", "app.kubernetes.io/name=din", "-ojson")
        )["items"]:
            command = ["kubectl", "logs", "-n", pod["metadata"]["namespace"], name_of(pod), "--tail=40"]
            log = subprocess.run([*command, "--request-timeout=5s"], capture_output=True, text=True)
            report.sections.append((f"log of {name_of(pod)}", log.stdout + log.stderr))
    return report


@contextmanager
def new_namespace(level="restricted"):
    kubectl = Kubectl(f"din-e2e-{secrets.token_hex(3)}")
    kubectl("create", "namespace", kubectl.namespace)
    try:
        kubectl("label", "namespace", kubectl.namespace, f"pod-security.kubernetes.io/enforce={level}")
        kubectl("wait", "--for=create", "serviceaccount/default")
        yield kubectl
    finally:
        kubectl("delete", "namespace", kubectl.namespace, "--wait=false")


@pytest.fixture(scope="session")
def workers():
    """The names of the nodes that have no taint."""
    return [name_of(node) for node in Kubectl().items("nodes") if not node["spec"].get("taints")]


@pytest.fixture(scope="session")
def hub(workers):
    """A pod that serves the model over the Hub's protocol, from a folder on its node."""
    node, folder = workers[0], "/var/lib/din-e2e-models"
    container = {
        "name": "hub",
        "image": os.environ["E2E_OPERATOR_IMAGE"],
        "command": ["python", "-c", (ROOT / "tests/hub.py").read_text(), "/models", "8080", "0.0.0.0"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "models", "mountPath": "/models"}],
    }
    spec = {
        "nodeName": node,
        "containers": [container],
        "terminationGracePeriodSeconds": 0,
        "volumes": [{"name": "models", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}],
    }
    with new_namespace(level="privileged") as kubectl:
        kubectl.apply(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": "hub", "labels": {"app": "hub"}},
                "spec": spec,
            }
        )
        kubectl("expose", "pod/hub", "--port=8080")
        kubectl("wait", "--for=condition=Ready", "pod/hub", "--timeout=120s")
        kubectl("exec", "hub", "--", "mkdir", "-p", f"/models/{MODEL}")
        for file in Path(os.environ["E2E_MODEL_FOLDER"]).glob("*.*"):
            kubectl("cp", file.resolve(), f"hub:/models/{MODEL}/{file.name}")
        kubectl("exec", "hub", "--", "chmod", "-R", "a+rX", "/models")
        yield {"url": f"http://hub.{kubectl.namespace}.svc:8080", "node": node, "folder": folder}


@pytest.fixture(scope="session")
def operator(hub):
    """kubectl for the namespace in which the chart is installed, as the release `din`."""
    runtime = {
        "cpuImage": os.environ["E2E_RUNTIME_IMAGE"],
        "cudaImage": "localhost/din-cuda:absent",  # the GPUs are fake, so nothing could run on them
        # One thread each, since all the nodes share one machine's cores.
        "env": [{"name": "HF_ENDPOINT", "value": hub["url"]}, {"name": "OMP_NUM_THREADS", "value": "1"}],
    }
    values = {"operator": {"image": os.environ["E2E_OPERATOR_IMAGE"]}, "runtime": runtime}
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
    """kubectl for a new namespace. What a test started there is gone before the next needs the memory."""
    with new_namespace() as kubectl:
        yield kubectl
        kubectl("delete", "din,shardgroups", "--all")
        kubectl("wait", "--for=delete", "pods", "--all", "--timeout=120s")


@pytest.fixture(scope="session")
def _example(operator):
    with new_namespace() as kubectl:
        kubectl("apply", "--filename", ROOT / "examples/chat.yaml")
        yield Network(kubectl, "chat")


@pytest.fixture
def chat(_example):
    """examples/chat.yaml, ready. The tests share it and leave its spec alone."""
    _example.wait_until_ready()
    return _example
