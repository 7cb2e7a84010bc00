"""A Kubernetes Lease, by which one of several schedulers leads.

Its age is measured on this process's clock, from when it was last seen to change, so clocks need not agree.
"""

import asyncio
import logging
import socket
import time
import uuid
from datetime import UTC, datetime
from pathlib import Path

import urllib3
from kubernetes import client, config

DURATION_SECONDS = 8
RENEW_SECONDS = 1.0
# Shorter than the duration, so that a leader that is cut off stops before another starts.
GIVE_UP_SECONDS = 6.0
NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

log = logging.getLogger(__name__)


class Lease:
    """The Lease must exist. The pod needs the right to get and update it."""

    def __init__(self, name: str) -> None:
        config.load_incluster_config()
        self._api = client.CoordinationV1Api()
        self._where = (name, NAMESPACE_FILE.read_text())
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._seen = ("", 0.0)  # the last resource version, and when it was first seen

    async def acquire(self) -> None:
        while not await asyncio.to_thread(self._write, self._identity):
            await asyncio.sleep(RENEW_SECONDS)

    async def keep(self) -> None:
        """Returns when it is lost."""
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS) as patience:
                while True:
                    await asyncio.sleep(RENEW_SECONDS)
                    began = asyncio.get_running_loop().time()
                    if await asyncio.to_thread(self._write, self._identity):
                        patience.reschedule(began + GIVE_UP_SECONDS)
        except TimeoutError:
            return

    async def release(self) -> None:
        await asyncio.to_thread(self._write, None)

    def _write(self, holder: str | None) -> bool:
        """The resource version makes the write fail if another scheduler's came first."""
        try:
            lease = self._api.read_namespaced_lease(*self._where, _request_timeout=RENEW_SECONDS * 2)
            if lease.metadata.resource_version != self._seen[0]:
                self._seen = (lease.metadata.resource_version, time.monotonic())
            current = lease.spec and lease.spec.holder_identity
            if current and current != self._identity and time.monotonic() - self._seen[1] < DURATION_SECONDS:
                return False
            lease.spec = client.V1LeaseSpec(
                holder_identity=holder, lease_duration_seconds=DURATION_SECONDS, renew_time=datetime.now(UTC)
            )
            self._api.replace_namespaced_lease(*self._where, lease, _request_timeout=RENEW_SECONDS * 2)
        except (client.ApiException, urllib3.exceptions.HTTPError) as error:
            log.warning("cannot write the Lease %s: %s", self._where[0], getattr(error, "reason", error))
            return False
        return True
