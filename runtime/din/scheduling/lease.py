"""A Kubernetes Lease, by which one of several schedulers leads.

Its age is measured on this process's clock, from when it was last seen to change, so clocks need not agree.
A leader that cannot reach the API server leads on, or an outage of the control plane would stop all serving.
Two leaders at once corrupt nothing, since an executor obeys only the one that it is attached to.
"""

import asyncio
import logging
import socket
import threading
import time
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path

import urllib3
from kubernetes import client, config

from din.spec.resources import RELIEVED_ANNOTATION

DURATION_SECONDS = 8
RENEW_SECONDS = 1.0
POLL_SECONDS = 0.5
REQUEST_SECONDS = 2
NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# The Lease and the account that may read it go with their network.
_GONE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)

log = logging.getLogger(__name__)


class Lease:
    """The Lease must exist. The pod needs the right to get and update it."""

    def __init__(self, name: str) -> None:
        config.load_incluster_config()
        self._api = client.CoordinationV1Api()
        self._where = (name, NAMESPACE_FILE.read_text())
        self._identity = socket.gethostname()  # the pod's name, so a restarted container need not wait
        self._seen = ("", 0.0)  # the last resource version, and when it was first seen
        self._had_holder = False
        self._released = False
        self._writing = threading.Lock()

    async def acquire(self) -> bool:
        """Returns, once it is held, whether a scheduler has held it before."""
        while await asyncio.to_thread(self._claim) != self._identity:
            await asyncio.sleep(POLL_SECONDS)
        return self._had_holder

    async def keep(self) -> None:
        """Returns when another scheduler has taken it."""
        while await asyncio.to_thread(self._claim) in (self._identity, None):
            await asyncio.sleep(RENEW_SECONDS)

    async def release(self) -> None:
        self._released = True
        await asyncio.to_thread(self._claim)

    def await_relief(self, seconds: float) -> None:
        """Returns when this pod does not lead, or the operator says that it may go, or the time is up."""
        deadline = time.monotonic() + seconds
        while self._is_needed() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _is_needed(self) -> bool:
        try:
            lease = self._api.read_namespaced_lease(*self._where, _request_timeout=REQUEST_SECONDS)
        except client.ApiException as error:
            return error.status not in _GONE
        except urllib3.exceptions.HTTPError:
            return True  # without the API server, no successor can start either
        leads = bool(lease.spec) and lease.spec.holder_identity == self._identity
        return leads and (lease.metadata.annotations or {}).get(RELIEVED_ANNOTATION) != self._identity

    def _claim(self) -> str | None:
        """Takes, renews or releases it if it may. Returns the holder, or None if that is not known."""
        with self._writing:  # a renewal that was cancelled may still be under way
            try:
                return self._write(None if self._released else self._identity)
            except (client.ApiException, urllib3.exceptions.HTTPError) as error:
                log.warning("cannot write the Lease %s: %s", self._where[0], getattr(error, "reason", error))
                self._seen = ("", 0.0)  # the holder may have been kept from renewing just as long
                return None

    def _write(self, holder: str | None) -> str | None:
        """The resource version makes the write fail if another scheduler's came first."""
        lease = self._api.read_namespaced_lease(*self._where, _request_timeout=REQUEST_SECONDS)
        if lease.metadata.resource_version != self._seen[0]:
            self._seen = (lease.metadata.resource_version, time.monotonic())
        current: str | None = lease.spec and lease.spec.holder_identity
        if current and current != self._identity and time.monotonic() - self._seen[1] < DURATION_SECONDS:
            return current
        self._had_holder = bool(lease.spec and lease.spec.renew_time)
        # The API server wants exactly six decimals, which a whole second would be written without.
        now = datetime.now(UTC)
        lease.spec = client.V1LeaseSpec(
            holder_identity=holder,
            lease_duration_seconds=DURATION_SECONDS,
            renew_time=now.replace(microsecond=now.microsecond or 1),
        )
        self._api.replace_namespaced_lease(*self._where, lease, _request_timeout=REQUEST_SECONDS)
        return holder
