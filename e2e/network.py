"""An InferenceNetwork in a test cluster, as its owner and its callers see it."""

import re
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread

from openai import APIConnectionError, APIStatusError, OpenAI

from e2e.kube import Kubectl, eventually, is_ready, name_of, new_namespace, node_of
from e2e.model import TINY

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def manifest(kind, name, spec):
    return {"apiVersion": "din.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@dataclass(frozen=True)
class Network:
    kubectl: Kubectl
    name: str
    relay: Kubectl  # for the namespace of the pod that passes requests on
    stream_tokens: int = 300  # of each request that keeps it busy

    @property
    def target(self):
        return f"din/{self.name}"

    def apply(self, **spec):
        tiny = {"model": {"id": TINY}, "dtype": "float32"}
        self.kubectl.apply(manifest("InferenceNetwork", self.name, tiny | spec))

    def edit(self, **changes):
        self.kubectl.patch(self.target, {"spec": changes})

    def hurry(self):
        """Any change has the operator look at the network's Secrets, without waiting for its next round."""
        self.kubectl("annotate", self.target, f"touched={secrets.token_hex(4)}", "--overwrite")

    def start_scheduler(self, nodes, **spec):
        """On the safe node, and with no executors yet."""
        with nodes.only(nodes.safe):
            self.apply(replicas=0, **spec)
            eventually(lambda: any(map(node_of, self.pods("scheduler"))))

    def wait_until_ready(self):
        self.condition("Ready")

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

    def stage(self, index):
        """The pod of a stage that has one replica."""
        (pod,) = (
            pod
            for pod in self.pods("executor")
            if pod["metadata"]["labels"]["din.dev/shard-group"].endswith(f"-{index}")
        )
        return pod

    def leader(self):
        return eventually(lambda: next(filter(is_ready, self.pods("scheduler")), None))

    def wait_until_replaced(self, *old_pods):
        def is_whole():
            pods = self.pods("executor") + self.pods("scheduler")
            old = set(map(name_of, old_pods))
            return old.isdisjoint(map(name_of, pods)) and all(map(is_ready, self.pods("executor")))

        eventually(is_whole)
        self.wait_until_ready()
        self.leader()

    def arrange(self, nodes, scheduler, stages):
        """Moves the pods that are not on these nodes."""
        places = [
            (self.leader(), scheduler),
            *((self.stage(index), node) for index, node in enumerate(stages)),
        ]
        moves = [(pod, node) for pod, node in places if node_of(pod) != node]
        for pod, node in moves:
            with nodes.only(node):
                self.kubectl("delete", "pod", name_of(pod), "--now")
                eventually(
                    lambda: (
                        sum(map(bool, map(node_of, self.pods("executor") + self.pods("scheduler"))))
                        == len(places)
                    )
                )
        self.wait_until_replaced(*(pod for pod, _ in moves))

    def placed_executors(self, count):
        """Waits until there are exactly this many and each has a node."""

        def placed():
            pods = self.pods("executor")
            return len(pods) == count and all("nodeName" in pod["spec"] for pod in pods) and pods

        return eventually(placed)

    def processes(self, *components, but=()):
        """Changes if a pod is replaced, or if its container restarts."""
        return {
            (name_of(pod), status["restartCount"])
            for component in components or ("executor", "scheduler")
            for pod in self.pods(component)
            for status in pod["status"].get("containerStatuses", [])
            if name_of(pod) not in map(name_of, but)
        }

    @contextmanager
    def client(self):
        key = self.kubectl.secret(f"{self.name}-api-key")["api-key"]
        command = ["kubectl", "--namespace", self.relay.namespace, "port-forward", "pod/hub", ":8000"]
        # A new connection for each request, so that each goes where the Service leads at that moment.
        headers = {"Host": f"{self.name}.{self.kubectl.namespace}.svc", "Connection": "close"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tunnel:
            try:
                address = re.search(r"127\.0\.0\.1:\d+", tunnel.stdout.readline())[0]
                Thread(target=tunnel.stdout.read, daemon=True).start()  # a line for each connection
                url = f"http://{address}/v1"
                with OpenAI(
                    base_url=url, api_key=key, default_headers=headers, max_retries=0, timeout=150
                ) as client:
                    yield client
            finally:
                tunnel.terminate()

    def health(self):
        """None if the scheduler that the Service led to went away without an answer."""
        with self.client() as client:
            try:
                client.get(str(client.base_url.join("/health")), cast_to=object)
            except APIStatusError as error:
                return error.status_code
            except APIConnectionError:
                return None
        return 200

    def metric(self, sample):
        """Such as `din_copied_tokens_total{source="store"}`. 0 until it is first counted."""
        with self.client() as client:
            text = client.get(str(client.base_url.join("/metrics")), cast_to=str)
        return sum(float(line.rpartition(" ")[2]) for line in text.splitlines() if line.startswith(sample))

    def wait_until_asleep(self):
        """With no executor left, not even one that drains."""
        self.condition("ScaledToZero")
        executors = f"din.dev/network={self.name},app.kubernetes.io/component=executor"
        eventually(lambda: not self.kubectl.items("pods", executors))

    def answer(self):
        with self.client() as client:
            reply = client.chat.completions.create(
                model=self.name, messages=QUESTION, temperature=0, max_tokens=16
            )
        return reply.choices[0].message.content


@contextmanager
def namespace_for_networks():
    """What was started there is gone before the next test needs the memory."""
    with new_namespace() as kubectl:
        try:
            yield kubectl
        finally:
            # Deleted with their owners, the schedulers would linger.
            kubectl("delete", "din,shardgroups", "--all", "--cascade=orphan")
            kubectl("delete", "pods", "--all", "--now")
