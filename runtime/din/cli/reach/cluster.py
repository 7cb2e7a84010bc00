"""A network in a cluster, whose scheduler is reached through the API server."""

import re
import ssl
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from din.cli.reach.connection import JSON, KEY_VARIABLE, Connection, NoAnswer, own_key
from din.cli.reach.kubectl import Kubectl, Tunnel
from din.cli.reach.target import Target
from din.errors import DinError
from din.spec.schema import GROUP, NETWORK_NAME_PATTERN
from din_operator import names
from din_operator.kinds import NETWORK, Body, is_ready, is_terminating, label, name_of, secret_value

LOOK_SECONDS = 5  # between two looks at the cluster, for a command that keeps asking
_NETWORKS = f"{NETWORK.plural}.{GROUP}"


class ClusterConnection(Connection):
    """A tunnel is opened for the first call, and after a failure to whichever scheduler then leads."""

    def __init__(self, target: Target) -> None:
        self.network = _choose(target)  # as it was at the last `look`, like `pods`
        self.pods: list[Body] = []
        self._name, namespace = name_of(self.network), self.network["metadata"]["namespace"]
        self.label = f"{namespace}/{self._name}"
        self.kubectl = Kubectl(replace(target, namespace=namespace))
        self._tunnel: Tunnel | None = None
        self._scheduler = ""  # the pod that it leads to
        self._look_at_pods()

    def look(self) -> None:
        self.network = self.kubectl.get(_NETWORKS, self._name)
        self._look_at_pods()
        if self._scheduler not in map(name_of, self._schedulers()[:1]):
            self.close()

    def conditions(self) -> list[dict[str, str]]:
        if time.monotonic() > self._looked_at + LOOK_SECONDS:
            self.look()
        return list(self.network.get("status", {}).get("conditions", []))

    def get(self, path: str) -> Any:
        with self._through_tunnel() as connection:
            return connection.get(path)

    def send(self, method: str, path: str, body: bytes | None = None, kind: str = JSON) -> bytes:
        with self._through_tunnel() as connection:
            return connection.send(method, path, body, kind)

    def stream(self, path: str, body: dict[str, Any]) -> Generator[Any, None, None]:
        with self._through_tunnel() as connection:
            yield from connection.stream(path, body)

    def close(self) -> None:
        if self._tunnel:
            self._tunnel.close()
        self._tunnel = None

    @contextmanager
    def _through_tunnel(self) -> Iterator[Connection]:
        try:
            if not (self._tunnel and self._tunnel.is_open):
                self._open()
            yield self._inner
        except NoAnswer:
            self.close()
            raise

    def _open(self) -> None:
        if self._scheduler:  # the last one may have gone
            self.close()
            self.look()
        if not (schedulers := self._schedulers()):
            raise NoAnswer(f"no scheduler of {self.label} is running")
        self._scheduler, key = name_of(schedulers[0]), self._find_key()
        self._tunnel = self.kubectl.forward(self._scheduler, names.HTTP_PORT)
        scheme = "https" if self.network.get("status", {}).get("url", "").startswith("https:") else "http"
        # The API server vouches for the pod, whose certificate has another name than the tunnel's.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        self._inner = Connection(f"{scheme}://{self._tunnel.address}", key, tls)
        self._inner.label = self.label

    def _look_at_pods(self) -> None:
        self.pods = self.kubectl.get("pods", f"--selector={names.NETWORK_LABEL}={self._name}")["items"]
        self._looked_at = time.monotonic()

    def _schedulers(self) -> list[Body]:
        """The one that callers get is first: only a leader is ready, and a rollout has two."""
        status = self.network.get("status", {})
        release = status.get("outgoing", status).get("model", {}).get("specDigest")
        running = [
            pod
            for pod in self.pods
            if label(pod, names.COMPONENT_LABEL) == "scheduler" and pod["status"].get("phase") == "Running"
        ]
        return sorted(
            running,
            key=lambda pod: (
                not is_ready(pod),
                label(pod, names.RELEASE_LABEL) != release,
                is_terminating(pod),
            ),
        )

    def _find_key(self) -> str:
        """The network's own, or for somebody who may not read it, theirs."""
        secret, problem = names.key_secret_name(self._name), "it has no default key"
        try:
            if key := secret_value(self.kubectl.get("secret", secret), names.API_KEY_FIELD).strip():
                return key.decode("latin-1")
        except DinError as error:
            problem = str(error)
        if own := own_key():
            return own
        raise DinError(f"set {KEY_VARIABLE}, since the Secret {secret} gives no key: {problem}")


def _choose(target: Target) -> Body:
    """The named one, or else the only one: in the namespace, and failing that in the cluster."""
    kubectl = Kubectl(target)
    if target.name:
        if not re.fullmatch(NETWORK_NAME_PATTERN, name := target.name.removeprefix("din/")):
            raise DinError(f"{target.name!r} is not a network's name; an address goes after --url")
        return dict(kubectl.get(_NETWORKS, name))
    found = kubectl.get(_NETWORKS)["items"]
    if not (found or target.namespace):
        found = kubectl.get(_NETWORKS, "--all-namespaces")["items"]
    if len(found) == 1:
        return dict(found[0])
    if not found:
        raise DinError(
            f"{f'the namespace {target.namespace}' if target.namespace else 'the cluster'} has no network"
        )
    choices = ", ".join(f"{name_of(each)} -n {each['metadata']['namespace']}" for each in found)
    raise DinError(f"name one of these networks: {choices}")
