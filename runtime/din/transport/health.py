"""grpc.health.v1, answered from the present state so that it can never be stale."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.transport.channels import PROBE_OPTIONS, listen_in_plaintext

PROBE_THREADS = 8

Reply = health_pb2.HealthCheckResponse


class HealthService(health_pb2_grpc.HealthServicer):
    """The service "" says that the process works, and SERVICE_NAME that it can serve."""

    def __init__(self, checks: Mapping[str, Callable[[], bool]]) -> None:
        self._checks = checks

    def add_to(self, server: Any) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self, server)

    def for_probes(self, host: str, port: int) -> grpc.Server:
        """The kubelet cannot speak TLS. Anyone may call this server, so it has no other service."""
        server = grpc.server(ThreadPoolExecutor(PROBE_THREADS), options=PROBE_OPTIONS)
        self._open(server, host, port)
        return server

    def for_aio_probes(self, host: str, port: int) -> grpc.aio.Server:
        """The same on the event loop, so that a stuck loop fails them."""
        server = grpc.aio.server(options=PROBE_OPTIONS)
        self._open(server, host, port)
        return server

    def _open(self, server: grpc.Server | grpc.aio.Server, host: str, port: int) -> None:
        self.add_to(server)
        listen_in_plaintext(server, host, port)

    def Check(self, request: health_pb2.HealthCheckRequest, context: Any) -> Reply:
        if request.service not in self._checks:
            return Reply(status=Reply.SERVICE_UNKNOWN)
        return Reply(status=Reply.SERVING if self._checks[request.service]() else Reply.NOT_SERVING)
