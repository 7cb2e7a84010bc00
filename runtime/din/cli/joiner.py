"""A machine's part in a joined network: it says what it has, and runs what the plan gives it."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import suppress

import grpc

from din.cli.crew import Crew, Orders
from din.cli.display import Display
from din.cli.seats import SURVEY, Survey, seat_posts
from din.errors import DinError
from din.planner.profile import RUNTIME_BYTES
from din.spec.choices import Device, Role
from din.spec.machines import MachineSpec
from din.spec.quantity import format_memory, parse_memory
from din.transport.certificates import Identity
from din.transport.channels import open_aio_channel
from din.transport.din_pb2 import Letter
from din.transport.din_pb2_grpc import MembershipStub
from din.transport.enrolment import ANSWER_SECONDS, enrol
from din.transport.identity import enrolment_source
from din.transport.roster import HEARTBEAT_SECONDS, Invitation, Plan, Post, Presence, Roster, own_version
from din.transport.tokens import trusted_token

RETRY_SECONDS = 0.25


async def ask_for_identity(address: str, token: str) -> tuple[Identity, str] | None:
    """With the scheduler's address. None if nothing answers."""
    try:
        return await enrol(address, token)
    except grpc.aio.AioRpcError as error:
        if mismatch := enrolment_source(token).mismatch(error.details()):
            raise DinError(f"cannot join {address}: {mismatch}") from None
        _raise_if_refused(address, error)
        return None


async def ask_to_join(address: str, identity: Identity | None = None) -> Invitation:
    async with open_aio_channel(address, identity) as channel:
        try:
            letter = await MembershipStub(channel).Invite(
                Letter(version=own_version()), timeout=ANSWER_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            _raise_if_refused(address, error)
            raise no_answer(address) from None
    return Invitation.model_validate_json(letter.json)


def no_answer(address: str) -> DinError:
    return DinError(
        f"no network answers at {address}: check the address, that `din serve --machines` runs there, "
        "that no firewall is in the way, and that the clocks agree"
    )


def _raise_if_refused(address: str, error: grpc.aio.AioRpcError) -> None:
    """Returns if another try may succeed."""
    reason = {
        grpc.StatusCode.UNIMPLEMENTED: "it was not started with `din serve --machines`",
        grpc.StatusCode.FAILED_PRECONDITION: error.details(),
    }.get(error.code())
    if reason:
        raise DinError(f"cannot join {address}: {reason}") from None


class Joiner:
    def __init__(self, crew: Crew, display: Display, address: str, host: str, first: bool, site: str) -> None:
        """The `first` machine, which has the scheduler, also tells of the others."""
        # Two machines may have one host name, and one that is started again has lost its executors.
        self.name = f"{socket.gethostname().partition('.')[0]}-{secrets.token_hex(3)}"
        self.roster = Roster()
        self._crew = crew
        self._display = display
        self._address = address
        self._host = host
        self._first = first
        self._site = site
        self._rendezvous: dict[str, str] = {}
        self._leaving = False
        self._news = asyncio.Event()
        self._status = ""

    @property
    def posts(self) -> list[Post]:
        return [post for post in self.roster.plan.posts if self.name in post.machines]

    async def run(self, memory: int | None, reserved: int = 0) -> None:
        """Stays joined, through any number of schedulers. `reserved` is the memory of a draft."""
        spare = self._crew.spares[0]
        spare.write_line(SURVEY + (self._crew.revision or ""))
        survey = Survey.model_validate_json(await spare.read_after(SURVEY))
        machine = self._offer(survey.machine, memory, reserved)
        self._display.say(f"This machine is {_described(machine)}")
        while True:
            try:
                async with open_aio_channel(self._address) as channel:
                    async for letter in MembershipStub(channel).Join(
                        self._letters(machine, survey.fingerprint)
                    ):
                        self._obey(Roster.model_validate_json(letter.json))
            except grpc.aio.AioRpcError as error:
                _raise_if_refused(self._address, error)
            self._report(f"Waiting for the scheduler at {self._address}, which does not answer", waits=True)
            await asyncio.sleep(RETRY_SECONDS)

    async def leave(self) -> None:
        self._leaving = True
        self._news.set()
        await self._crew.drain()

    def _offer(self, measured: MachineSpec, memory: int | None, reserved: int) -> MachineSpec:
        others = reserved + (1 + self._first) * RUNTIME_BYTES  # a spare, and the scheduler
        free, gpus = max(0, parse_memory(measured.memory) - others), measured.gpus
        if gpus and memory:
            gpus = gpus.model_copy(update={"memory": str(min(memory, parse_memory(gpus.memory)))})
        elif memory and memory > free:
            raise DinError(
                f"--memory is {format_memory(memory)}, but only {format_memory(free)} is free here"
            )
        offered = 0 if self._crew.device is Device.CUDA else min(free, memory or free)
        return MachineSpec(
            name=self.name, memory=str(offered), speed=measured.speed, gpus=gpus, site=self._site or None
        )

    async def _letters(self, machine: MachineSpec, fingerprint: str) -> AsyncIterator[Letter]:
        last_roster: Roster | None = self.roster
        version = own_version()
        while True:
            self._news.clear()
            presence = Presence(
                machine=machine,
                fingerprint=fingerprint,
                leaving=self._leaving,
                rendezvous=self._rendezvous,
                last_roster=last_roster,
                trusted_token=trusted_token() if self._site in self._crew.spec.trusted_sites else "",
            )
            yield Letter(version=version, json=presence.model_dump_json(by_alias=True))
            last_roster = None
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), HEARTBEAT_SECONDS)

    def _obey(self, roster: Roster) -> None:
        if self._leaving:
            return
        before, self.roster = self.roster, roster
        if self._first:
            for line in _changes(before, roster, self.name):
                self._display.say(line)
        executors: dict[str, Orders] = seat_posts(
            self.posts, self.name, self._crew.spec, self._crew.revision, self._address, self._host, self._site
        )
        self._crew.assign(
            [each for each in executors.values() if each[0].rendezvous or not each[0].rank.number]
        )
        rendezvous = {
            post.name: self._crew.rendezvous(executors[post.name][0])
            for post in self.posts
            if post.machines[0] == self.name and post.machines[1:]
        }
        if rendezvous != self._rendezvous:
            self._rendezvous = rendezvous
            self._news.set()
        if all(machine.name != self.name for machine in roster.machines):
            return  # it is yet to be counted
        if roster.problem:
            self._report(f"Waiting for machines: {roster.problem}", waits=True)
        elif self.posts:
            self._report(f"Holding {_holdings(roster.plan, self.name)}", waits=False)
        else:
            self._report("Standing by: the network has enough machines, until one is lost", waits=False)

    def _report(self, status: str, waits: bool) -> None:
        if status != self._status:
            self._status = status
            self._display.announce(status, waits)


def _changes(before: Roster, after: Roster, own: str) -> list[str]:
    known, present = ({each.name: each for each in roster.machines} for roster in (before, after))
    lines = [f"{name} has gone" for name in known if name not in present]
    lines += [f"Joined: {_described(each)}" for name, each in present.items() if name not in (*known, own)]
    for name in present:
        held = _holdings(after.plan, name)
        if name != own and after.plan.posts and (name not in known or held != _holdings(before.plan, name)):
            lines.append(f"{name} holds {held}" if held else f"{name} stands by")
    if not after.problem and (gone := (known.keys() - present.keys()) & after.plan.machines):
        lines.append(f"The others stand in for {', '.join(sorted(gone))} until a machine can take its place")
    if after.plan.makeshift and not before.plan.makeshift:
        lines.append("The split and the copies that were asked for must wait for more machines")
    return lines


def _holdings(plan: Plan, machine: str) -> str:
    def held(post: Post) -> str:
        here, ranks = sum(share.machine == machine for share in post.shares), len(post.shares)
        role = "prefill of " if post.role is Role.PREFILL else ""
        return f"{role}layers {post.layers}" + (f" ({here} of {ranks} ranks)" if ranks > 1 else "")

    return " and ".join(held(post) for post in plan.posts if machine in post.machines)


def _described(machine: MachineSpec) -> str:
    gpus, speed = machine.gpus, (machine.gpus or machine).speed
    memory = format_memory(parse_memory((gpus or machine).memory))
    has = f"{gpus.count} GPU(s) of {memory}" if gpus else memory
    where = f" at site {machine.site}" if machine.site else ""
    return f"{machine.name}{where}, with {has}" + (
        f" at {speed.gigabytes_per_second:g} GB/s" if speed else ""
    )
