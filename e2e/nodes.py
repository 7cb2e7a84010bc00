"""What the tests do to the cluster's nodes, and to the processes on them."""

import os
import shlex
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from kubernetes.utils import parse_quantity

from e2e.hub import pod_script
from e2e.kube import Kubectl, name_of, node_of, run

STOP, START = (shlex.split(os.environ.get(name, "")) for name in ("E2E_STOP_NODE", "E2E_START_NODE"))
needs_power_switch = pytest.mark.skipif(
    not (STOP and START), reason="E2E_STOP_NODE and E2E_START_NODE are not set"
)


@dataclass(frozen=True)
class Nodes:
    kubectl: Kubectl  # for a namespace that admits privileged pods
    names: list[str]  # those that have no taint

    @property
    def safe(self):
        """Has the Hub and the operator, and is never harmed."""
        return self.names[0]

    @property
    def doomed(self):
        return self.names[-1]

    @contextmanager
    def only(self, *open_nodes):
        """New pods can go to no other node."""
        closed = [name for name in self.names if name not in open_nodes]
        self.kubectl("cordon", *closed)
        try:
            yield
        finally:
            self.kubectl("uncordon", *closed)

    @contextmanager
    def power_cut(self, node):
        run(*STOP, node)
        try:
            yield
        finally:
            run(*START, node)

    def free_memory(self, node):
        pods = self.kubectl.get("pods", "--all-namespaces", f"--field-selector=spec.nodeName={node}")["items"]
        requests = (
            each["resources"].get("requests", {}) for pod in pods for each in pod["spec"]["containers"]
        )
        free = parse_quantity(self.kubectl.get("node", node)["status"]["allocatable"]["memory"])
        return int(free - sum(parse_quantity(each.get("memory", 0)) for each in requests))

    def share_of(self, node, share):
        """The fields of a spec by which each executor takes this share of the node's free memory."""
        return {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "memory": f"{int(share * self.free_memory(node)) // 2**20}Mi",
        }

    @contextmanager
    def leaving_free(self, sizes):
        """Idle pods request the rest of each node's memory."""
        for node in self.names:
            container = {
                "name": "ballast",
                "image": os.environ["E2E_OPERATOR_IMAGE"],
                "command": ["sleep", "infinity"],
                "resources": {"requests": {"memory": str(self.free_memory(node) - sizes.get(node, 0))}},
            }
            metadata = {"name": f"ballast-{node}", "labels": {"app": "ballast"}}
            spec = {"nodeName": node, "containers": [container]}
            self.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        try:
            yield
        finally:
            self.kubectl("delete", "pods", "--selector=app=ballast", "--now")

    def signal(self, pod, number):
        """From a pod on its node, which needs nothing of the victim's image."""
        container = {
            "name": "signal",
            "image": os.environ["E2E_OPERATOR_IMAGE"],
            "command": [
                "python",
                "-c",
                pod_script("send_signal.py"),
                pod["metadata"]["uid"],
                str(int(number)),
            ],
            "securityContext": {"runAsUser": 0},
        }
        spec = {
            "nodeName": node_of(pod),
            "hostPID": True,
            "restartPolicy": "Never",
            "containers": [container],
        }
        name = f"signal-{int(number)}-{name_of(pod)}"
        self.kubectl.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        self.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{name}", "--timeout=60s")
        self.kubectl("delete", "pod", name, "--wait=false")
