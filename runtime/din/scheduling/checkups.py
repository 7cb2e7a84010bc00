"""gRPC health checks of one executor."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from din.scheduling.link_map import LinkMap
from din.scheduling.registry import Member
from din.spec.resilience import HealthLimits
from din.transport.din_pb2 import HealthRequest
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.pool import ChannelPool

CHECK_TRIPS = 4  # a new connection takes three before the check's own


async def check_until_lost(
    member: Member,
    limits: HealthLimits,
    links: LinkMap,
    channels: ChannelPool,
    on_pass: Callable[[], None],
    excuse: Callable[[Member], Awaitable[bool]],
) -> tuple[str, str]:
    """Returns why the executor is out, and the node id of the rank that is at fault."""
    failures, was_excused = 0, False  # since it last passed
    member.suspected.set()
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(member.suspected.wait(), limits.interval_seconds)
        link = links.to_scheduler(member.node_id)
        timeout = limits.timeout_seconds + CHECK_TRIPS * (link.round_trip_ms + link.jitter_ms) / 1000
        checks = (_check(member, rank.address, timeout, channels) for rank in member.ranks)
        verdicts = zip(await asyncio.gather(*checks), member.ranks, strict=True)
        if not (faults := [(fault, rank.node_id) for fault, rank in verdicts if fault]):
            failures, was_excused = 0, False
            member.suspected.clear()
            on_pass()
            continue
        failures += 1  # if it was suspected it still is, and the next check follows at once
        if failures >= limits.failures:
            if was_excused or not await excuse(member):
                return faults[-1]  # rank 0 is hung whenever another is silent
            failures, was_excused = 0, True
            member.suspected.set()
            for rank in member.ranks:  # a channel that has failed would wait before it tries again
                channels.drop(rank.address)


async def seconds_stuck(address: str, limits: HealthLimits, channels: ChannelPool) -> float:
    """0 if it does not answer, which is for the health checks to judge."""
    stub = InferenceServiceStub(channels.get(address))
    try:
        return float((await stub.Health(HealthRequest(), timeout=limits.timeout_seconds)).stuck_seconds)
    except grpc.aio.AioRpcError:
        return 0


async def _check(member: Member, address: str, timeout: float, channels: ChannelPool) -> str | None:
    began, stub = time.monotonic(), health_pb2_grpc.HealthStub(channels.get(address))
    try:
        reply = await stub.Check(health_pb2.HealthCheckRequest(), timeout=timeout)  # type: ignore[attr-defined]
    except grpc.aio.AioRpcError as error:
        # A machine may be too busy to answer in time: the executor's, which then still finishes steps,
        # or this one, which then notices the timeout late.
        if member.heard_at > began or time.monotonic() - began > 1.5 * timeout:
            return None
        return f"its health check at {address} failed ({error.code().name})"
    return None if reply.status == reply.SERVING else "it is hung: it has work and makes no progress"
