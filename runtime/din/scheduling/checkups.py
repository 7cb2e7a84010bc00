"""gRPC health checks of one executor."""

import asyncio
import time
from contextlib import suppress

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.scheduling.registry import Member
from din.spec.resilience import HealthLimits
from din.transport.pool import ChannelPool


async def check_until_lost(member: Member, limits: HealthLimits, channels: ChannelPool) -> str:
    """Returns why the executor is out."""
    failures = 0
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(member.suspected.wait(), limits.interval_seconds)
        fault = await _check(member, limits.timeout_seconds, channels)
        failures = failures + 1 if fault else 0
        if fault is None:
            member.suspected.clear()  # after a failure it stays set, and the next check follows at once
        elif failures >= limits.failures:
            return fault


async def _check(member: Member, timeout: float, channels: ChannelPool) -> str | None:
    began, stub = time.monotonic(), health_pb2_grpc.HealthStub(channels.get(member.address))
    try:
        reply = await stub.Check(health_pb2.HealthCheckRequest(), timeout=timeout)  # type: ignore[attr-defined]
    except grpc.aio.AioRpcError as error:
        # A machine may be too busy to answer in time: the executor's, which then still finishes steps,
        # or this one, which then notices the timeout late.
        if member.heard_at > began or time.monotonic() - began > 1.5 * timeout:
            return None
        return f"its health check failed ({error.code().name})"
    return None if reply.status == reply.SERVING else "it is hung: it has work and makes no progress"
