"""kubectl, as a user would run it, and a way to wait."""

import base64
import json
import os
import secrets
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The cluster is that of e2e/cluster: its nodes see this machine's files, and its pods have two interfaces.
ON_THIS_MACHINE = "E2E_ON_THIS_MACHINE" in os.environ


class CommandError(Exception):
    pass


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=280)
    if done.returncode:
        raise CommandError(f"{' '.join(map(str, command))}: {done.stderr}")
    return done.stdout


def eventually(check, timeout=180):
    """Repeats `check` until it returns something true without failing an assertion, and returns that."""
    began = time.monotonic()
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError, CommandError:
            if time.monotonic() - began > timeout:
                raise
        time.sleep(min(0.5 + (time.monotonic() - began) / 20, 1.5))  # each look starts a kubectl or several


def name_of(body):
    return body["metadata"]["name"]


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_ready(body):
    conditions = body.get("status", {}).get("conditions", [])
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


@dataclass(frozen=True)
class Kubectl:
    namespace: str = "default"

    def __call__(self, *arguments, stdin=None):
        return run("kubectl", "--namespace", self.namespace, *arguments, stdin=stdin)

    def get(self, *arguments):
        return json.loads(self("get", *arguments, "--output=json"))

    def items(self, kinds, selector=""):
        return self.get(kinds, f"--selector={selector}")["items"]

    def secret(self, name):
        return {
            key: base64.b64decode(value).decode() for key, value in self.get(f"secret/{name}")["data"].items()
        }

    def apply(self, body, *options):
        return self("apply", "--filename=-", *options, stdin=json.dumps(body))

    def patch(self, target, body, *options):
        self("patch", target, "--type=merge", "--patch", json.dumps(body), *options)

    def condition(self, target, reason, type="Ready"):
        """Waits for the present spec to have a condition with this reason, and returns its message."""

        def message():
            body = self.get(target)
            found = [each for each in body.get("status", {}).get("conditions", []) if each["type"] == type]
            wanted = (reason, body["metadata"]["generation"])
            assert [(each["reason"], each["observedGeneration"]) for each in found] == [wanted], found
            return found[0]["message"]

        return eventually(message)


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
