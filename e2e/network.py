"""An InferenceNetwork in a test cluster, as its owner and its callers see it."""

import base64
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from openai import OpenAI

from e2e.kube import Kubectl, eventually, name_of
from e2e.model import MODEL

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def manifest(kind, name, spec):
    return {"apiVersion": "din.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@dataclass(frozen=True)
class Network:
    kubectl: Kubectl
    name: str

    @property
    def target(self):
        return f"din/{self.name}"

    def apply(self, **spec):
        self.kubectl.apply(manifest("InferenceNetwork", self.name, {"model": {"id": MODEL}} | spec))

    def wait_until_ready(self):
        self.kubectl("wait", "--for=condition=Ready", self.target, "--timeout=240s")

    def condition(self, reason, type="Ready"):
        return self.kubectl.condition(self.target, reason, type)

    def groups(self):
        return self.kubectl.items("shardgroups", f"din.dev/network={self.name}")

    def pods(self, component):
        """Those that are not on their way out."""
        pods = self.kubectl.items(
            "pods", f"din.dev/network={self.name},app.kubernetes.io/component={component}"
        )
        return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]

    def placed_executors(self, count):
        """Waits until there are exactly this many and each has a node."""

        def placed():
            pods = self.pods("executor")
            return len(pods) == count and all("nodeName" in pod["spec"] for pod in pods) and pods

        return eventually(placed)

    def processes(self, component):
        """Changes if a pod is replaced, or if its container restarts."""
        return {
            (name_of(pod), pod["metadata"]["uid"], status["restartCount"])
            for pod in self.pods(component)
            for status in pod["status"].get("containerStatuses", [])
        }

    @contextmanager
    def client(self):
        key = base64.b64decode(self.kubectl.get(f"secret/{self.name}-api-key")["data"]["api-key"]).decode()
        command = [
            "kubectl",
            "--namespace",
            self.kubectl.namespace,
            "port-forward",
            f"service/{self.name}",
            ":8000",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tunnel:
            try:
                address = re.search(r"127\.0\.0\.1:\d+", tunnel.stdout.readline())[0]
                with OpenAI(
                    base_url=f"http://{address}/v1", api_key=key, max_retries=0, timeout=240
                ) as client:
                    yield client
            finally:
                tunnel.terminate()

    def answer(self):
        with self.client() as client:
            reply = client.chat.completions.create(
                model=self.name, messages=QUESTION, temperature=0, max_tokens=16
            )
        return reply.choices[0].message.content
