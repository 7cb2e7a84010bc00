"""The calls that a scheduler answers for `din join`."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

import grpc

from din.scheduling.membership import TICK_SECONDS, Membership
from din.scheduling.network import Network
from din.scheduling.service import Context
from din.scheduling.sites.cuts import Cuts
from din.spec.machines import MachineSpec
from din.spec.resources import NetworkSpec
from din.transport import din_pb2, din_pb2_grpc
from din.transport.roster import Invitation, Presence, machine_of, own_version
from din.transport.tokens import TRUSTED_TOKEN_VARIABLE, proves_trust


class JoiningService(din_pb2_grpc.MembershipServicer):
    def __init__(self, spec: NetworkSpec, quorum: int) -> None:
        self._spec = spec
        self._quorum = quorum
        self._version = own_version()
        self._opened = asyncio.Event()
        self._changed = asyncio.Event()
        self._streams: dict[str, Context] = {}  # each machine's latest

    def add_to(self, server: grpc.aio.Server) -> None:
        din_pb2_grpc.add_MembershipServicer_to_server(self, server)

    @property
    def problem(self) -> str | None:
        return self._membership.roster.problem if self._opened.is_set() else None

    async def run(self, network: Network, cuts: Cuts) -> None:
        self._fingerprint = network.profile.fingerprint
        self._membership, told = Membership(self._spec, network.profile, self._quorum), None
        self._cuts = cuts
        self._opened.set()
        while True:
            working = {machine_of(rank.node_id) for each in network.registry.values() for rank in each.ranks}
            self._membership.tick(working, network.missing() is None, self._cuts.sites)
            if self._membership.roster != told:
                told = self._membership.roster
                self._changed.set()
                self._changed = asyncio.Event()
            await asyncio.sleep(TICK_SECONDS)

    async def Invite(self, request: din_pb2.Letter, context: Context) -> din_pb2.Letter:
        await self._check_version(request, context)
        folder = Path(self._spec.model.source).expanduser()
        invitation = Invitation(spec=self._spec, folder=str(folder.absolute()) if folder.is_dir() else None)
        return din_pb2.Letter(json=invitation.model_dump_json(by_alias=True))

    async def Join(
        self, letters: AsyncIterator[din_pb2.Letter], context: Context
    ) -> AsyncIterator[din_pb2.Letter]:
        first = await anext(letters, din_pb2.Letter())
        await self._check_version(first, context)
        await self._opened.wait()
        hello = Presence.model_validate_json(first.json)
        if hello.fingerprint != self._fingerprint:
            message = (
                f"this machine's model, revision or dtype is not the network's {self._spec.model.source}"
            )
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
        await self._check_trust(hello, context)
        name = hello.machine.name
        self._streams[name] = context
        self._membership.hear(hello)
        listening = asyncio.create_task(self._listen(letters, hello.machine))
        try:
            while True:
                changed = self._changed
                yield din_pb2.Letter(json=self._membership.roster.model_dump_json(by_alias=True))
                await changed.wait()
        finally:
            listening.cancel()
            if self._streams.get(name) is context:
                del self._streams[name]
                if (hello.machine.site or "") == self._cuts.own_site:  # or it may be its link that broke
                    self._membership.hang_up(name)

    async def _listen(self, letters: AsyncIterator[din_pb2.Letter], machine: MachineSpec) -> None:
        """A machine stays what its first letter showed it to be."""
        async for letter in letters:
            self._cuts.hear(machine.site or "")
            presence = Presence.model_validate_json(letter.json)
            self._membership.hear(presence.model_copy(update={"machine": machine}))

    async def _check_trust(self, hello: Presence, context: Context) -> None:
        if hello.machine.site in self._spec.trusted_sites and not proves_trust(hello.trusted_token):
            message = (
                f"site {hello.machine.site} is trusted, and {TRUSTED_TOKEN_VARIABLE} is not the network's"
            )
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)

    async def _check_version(self, letter: din_pb2.Letter, context: Context) -> None:
        if letter.version != self._version:
            message = f"the network runs din {self._version}, but this machine has din {letter.version}"
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, message)
