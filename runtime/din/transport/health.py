"""grpc.health.v1, answered from the present state so that it can never be stale."""

from collections.abc import Callable, Mapping
from typing import Any

from grpc_health.v1 import health_pb2, health_pb2_grpc

Reply = health_pb2.HealthCheckResponse


class HealthService(health_pb2_grpc.HealthServicer):
    """The service "" says that the process works, and SERVICE_NAME that it can serve."""

    def __init__(self, checks: Mapping[str, Callable[[], bool]]) -> None:
        self._checks = checks

    def add_to(self, server: Any) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self, server)

    def Check(self, request: health_pb2.HealthCheckRequest, context: Any) -> Reply:
        if request.service not in self._checks:
            return Reply(status=Reply.SERVICE_UNKNOWN)
        return Reply(status=Reply.SERVING if self._checks[request.service]() else Reply.NOT_SERVING)
