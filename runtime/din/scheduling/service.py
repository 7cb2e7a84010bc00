"""The calls that a scheduler answers. It listens before its model is open, to say why it is not."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Protocol

import grpc

from din.scheduling.hooks import Hook
from din.scheduling.network import Network
from din.scheduling.registry import Member
from din.spec.scheduling import SchedulerSettings
from din.spec.snapshot import NetworkState
from din.state.opening import State
from din.transport import din_pb2, din_pb2_grpc
from din.transport.channels import LEADER_SERVICE, SERVICE_NAME
from din.transport.description import Description
from din.transport.health import HealthService

MAX_TRIPS = 100_000

Context = grpc.aio.ServicerContext[Any, Any]


class Sleeper(Protocol):
    """Lets a network be without executors on purpose."""

    resting: bool  # so that missing layers are no fault

    def would_wake(self) -> bool: ...


class SchedulerService(din_pb2_grpc.InferenceServiceServicer):
    def __init__(self, model: str, settings: SchedulerSettings) -> None:
        self.model = model
        self.network: Network | None = None
        self.state = State(settings.state)
        self.on_describe = Hook[[Description]]()  # a mode fills in its part, and calls `announce` with news
        self.sleeper: Sleeper | None = None
        self._settings = settings
        self._model_error: str | None = None
        self._waiting_for = f"{model} is being opened"
        self._standing_by = False
        self._changed = asyncio.Event()
        self._turns = itertools.count()
        checks = {
            "": lambda: True,
            LEADER_SERVICE: lambda: self.leading,
            SERVICE_NAME: lambda: not self.missing(),
        }
        self.health = HealthService(checks)

    def add_to(self, server: grpc.aio.Server) -> None:
        din_pb2_grpc.add_InferenceServiceServicer_to_server(self, server)
        self.health.add_to(server)
        self.state.add_to(server)

    @property
    def leading(self) -> bool:
        return self.network is not None

    def lead(self, network: Network) -> None:
        self.network, self._model_error = network, None
        network.on_change.append(self.announce)
        self.announce()

    def stand_by(self, reason: str) -> None:
        self._waiting_for, self._model_error = reason, None
        self._standing_by = True
        self.announce()

    def cannot_open(self, error: str) -> None:
        self._model_error = error
        self.announce()

    def announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def until_leading(self) -> None:
        """Holds a request that came early, for as long as any may wait, unless the model cannot be opened."""
        if not self.leading:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.recovery.wait_seconds):
                    while not (self.leading or self._model_error):
                        await self._changed.wait()

    def missing(self) -> str | None:
        return None if self.sleeper and self.sleeper.would_wake() else self._fault()

    def condition(self) -> NetworkState:
        if not (network := self.network):
            return "standing by" if self._standing_by else "unavailable" if self._model_error else "starting"
        if not network.missing():
            return "serving"
        if any(member.attached and not member.replica for member in network.registry.values()):
            return "recovering" if network.recoveries else "starting"
        return "unavailable" if self.missing() else "asleep"

    def _fault(self) -> str | None:
        """A network that has yet to start looks like one that was left asleep, but is not ready."""
        if self.sleeper and self.sleeper.resting:
            return None
        return self.network.missing() if self.network else self._model_error or self._waiting_for

    async def Register(self, request: din_pb2.RegisterRequest, context: Context) -> din_pb2.RegisterResponse:
        if self.network is None:
            return din_pb2.RegisterResponse(refusal=self.missing())
        return self.network.register(request)

    async def Health(self, request: din_pb2.HealthRequest, context: Context) -> din_pb2.HealthResponse:
        return din_pb2.HealthResponse(healthy=not self.missing())

    async def Describe(self, request: din_pb2.DescribeRequest, context: Context) -> din_pb2.DescribeResponse:
        network = self.network
        description = Description(
            model=self.model,
            profile=network.profile if network else None,
            model_error=self._model_error,
            missing=self._fault(),
            executors=[member.describe() for member in network.registry.values()] if network else [],
            lost=network.lost if network else {},
            standing_by=self._standing_by and not network,
        )
        self.on_describe(description)
        return din_pb2.DescribeResponse(json=description.model_dump_json())

    async def Watch(
        self, request: din_pb2.DescribeRequest, context: Context
    ) -> AsyncIterator[din_pb2.DescribeResponse]:
        while True:
            changed = self._changed
            yield await self.Describe(request, context)
            await changed.wait()

    async def Forward(self, request: din_pb2.ForwardRequest, context: Context) -> din_pb2.ForwardResponse:
        network = await self.opened(context)
        if not (holders := network.registry.holders(request.layer_id)):
            message = f"no executor holds layer {request.layer_id}; held: {network.registry.held()}"
            await context.abort(grpc.StatusCode.NOT_FOUND, message)
        first = next(self._turns) % len(holders)
        for member in holders[first:] + holders[:first]:
            stub = din_pb2_grpc.InferenceServiceStub(network.channels.get(member.address))
            try:
                reply: din_pb2.ForwardResponse = await stub.Forward(request, timeout=context.time_remaining())
                return reply
            except grpc.aio.AioRpcError as error:
                code, message = error.code(), f"{member.node_id}: {error.details()}"
            if code != grpc.StatusCode.UNAVAILABLE:
                break
            if not member.attached:  # no stream will ever say that it has gone
                network.remove(member, "it cannot be reached")
        return await context.abort(code, message)

    async def TimeLinks(self, request: din_pb2.TimeLinksRequest, context: Context) -> din_pb2.Links:
        network, links = await self.opened(context), []
        if not 0 < request.trips <= MAX_TRIPS:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"trips must be from 1 to {MAX_TRIPS}")
        for sender, receiver in itertools.permutations(network.engine.batcher.replicas, 2):
            if sender.layers.end + 1 == receiver.layers.start:
                stub = din_pb2_grpc.InferenceServiceStub(network.channels.get(sender.address))
                asked = din_pb2.TimeLinksRequest(trips=request.trips, address=receiver.address)
                try:
                    [link] = (await stub.TimeLinks(asked, timeout=context.time_remaining())).links
                except grpc.aio.AioRpcError as error:
                    await context.abort(error.code(), f"{sender.name}: {error.details()}")
                link.receiver = receiver.name
                links.append(link)
        return din_pb2.Links(links=links)

    async def Echo(self, request: din_pb2.Probe, context: Context) -> din_pb2.Receipt:
        return din_pb2.Receipt()

    async def Attach(
        self, reports: AsyncIterator[din_pb2.Report], context: Context
    ) -> AsyncIterator[din_pb2.Frame]:
        network = await self.opened(context)
        hello = await anext(reports, din_pb2.Report())
        member = network.registry.get(hello.node_id)
        if member is None or member.attached:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "call Register first")
        member.attached = True
        listening = asyncio.create_task(_listen(network, member, reports))
        try:
            while frame := await member.outbox.get():
                yield frame
        finally:
            listening.cancel()
            network.remove(member, "its stream broke")

    async def opened(self, context: Context) -> Network:
        if self.network is None:
            await context.abort(grpc.StatusCode.UNAVAILABLE, self.missing() or "")
        return self.network


async def _listen(network: Network, member: Member, reports: AsyncIterator[din_pb2.Report]) -> None:
    try:
        async for report in reports:
            network.hear(member, report)
    finally:
        member.outbox.put_nowait(None)
