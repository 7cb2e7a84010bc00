"""A pod that stands in for the Hub, and relays the tests' requests to Services."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub.constants import HF_HUB_CACHE

from e2e.kube import ON_THIS_MACHINE, ROOT, Kubectl
from e2e.model import folder_of

FOLDER = "/var/lib/din-e2e-models"


def pod_script(name):
    return (ROOT / "e2e/pods" / name).read_text()


@dataclass(frozen=True)
class Hub:
    kubectl: Kubectl
    node: str

    @property
    def url(self):
        return f"http://hub.{self.kubectl.namespace}.svc:8080"

    def start(self):
        python = {"image": os.environ["E2E_OPERATOR_IMAGE"], "securityContext": {"runAsUser": 0}}
        source = (ROOT / "tests/hub.py").read_text()
        hub = {
            "name": "hub",
            "command": ["python", "-c", pod_script("gated_hub.py"), source],
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
            "volumeMounts": [{"name": "models", "mountPath": "/models"}],
        }
        relay = {"name": "relay", "command": ["python", "-c", pod_script("relay.py")]}
        spec = {
            "nodeName": self.node,
            "containers": [python | hub, python | relay],
            "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "models", "hostPath": {"path": FOLDER, "type": "DirectoryOrCreate"}}],
        }
        if ON_THIS_MACHINE:
            spec["volumes"].append({"name": "downloads", "hostPath": {"path": HF_HUB_CACHE}})
            hub["volumeMounts"].append({"name": "downloads", "mountPath": HF_HUB_CACHE, "readOnly": True})
        metadata = {"name": "hub", "labels": {"app": "hub"}}
        self.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.kubectl("expose", "pod/hub", "--port=8080")
        self.kubectl("wait", "--for=condition=Ready", "pod/hub", "--timeout=120s")

    def publish(self, model, folder):
        self._run("mkdir", "-p", f"/models/{model}")
        for file in Path(folder).glob("*.*"):
            self.kubectl("cp", file.resolve(), f"hub:/models/{model}/{file.name}")
        self._run("chmod", "-R", "a+rX", "/models")

    def publish_real(self, model):
        """Where the nodes see this machine's files, gigabytes need no copying."""
        if ON_THIS_MACHINE:
            self._run("mkdir", "-p", f"/models/{model}")
            self._run("ln", "-sf", *folder_of(model).iterdir(), f"/models/{model}")
        else:
            self.publish(model, folder_of(model))

    @contextmanager
    def claim(self, kubectl, folder="", purpose="weights", mode="ReadWriteMany"):
        """A PersistentVolumeClaim, in that namespace, for a folder of the Hub's node. Yields its name."""
        name = f"{kubectl.namespace}-{purpose}"
        common = {"accessModes": [mode], "storageClassName": ""}
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [self.node]}
        volume = {
            "capacity": {"storage": "1Gi"},
            "local": {"path": f"{FOLDER}/{folder}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        self._run("mkdir", "-p", f"/models/{folder}")
        wish = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
        for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", wish)):
            kubectl.apply(
                {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": common | spec}
            )
        try:
            yield name
        finally:
            kubectl("delete", "persistentvolume", name, "--wait=false")

    @contextmanager
    def holding_downloads(self):
        """No new executor can get ready, so a test can look at a state that would otherwise soon pass."""
        self._run("touch", "/hold")
        try:
            yield
        finally:
            self._run("rm", "/hold")

    @contextmanager
    def unreachable(self):
        self.kubectl("label", "pod/hub", "app-")
        try:
            yield
        finally:
            self.kubectl("label", "pod/hub", "app=hub")

    def publish_gated(self, model, like, token):
        self._run("cp", "-R", "-T", f"/models/{like}", f"/models/{model}")
        self._run("sh", "-c", 'echo "$1" > "$0"', f"/models/{model}/.token", token)

    def run_script(self, name, *arguments):
        return self._run("python", "-c", pod_script(name), *arguments)

    def _run(self, *command):
        return self.kubectl("exec", "hub", "--", *command)
