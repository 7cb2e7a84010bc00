"""`din serve --machines`: the first machine of a network that others join."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import psutil

from din.cli.joiner import Joiner
from din.cli.serve import Serve
from din.cli.sites import ensure_trusted_token
from din.cli.wallet import Wallet
from din.errors import DinError
from din.planner.profile import ModelProfile
from din.scheduling.staffing import Staffing
from din.spec.resources import NetworkSpec
from din.transport.certificates import Identity, issue, new_authority
from din.transport.channels import LOOPBACK, join_address, split_address
from din.transport.description import Description
from din.transport.enrolment import Registrar
from din.transport.gateway import ENROLMENT_PORT, Gateway
from din.transport.identity import IDENTITY_VARIABLE, LIFETIME
from din.transport.tokens import TOKEN_VARIABLE, TRUSTED_TOKEN_VARIABLE, generate_token, own_token
from din.transport.tunnel import Tunnel
from din.transport.whereabouts import FIRST_MACHINE, Whereabouts, published

AUTHORITY_LIFETIME = timedelta(days=36500)  # it ends with this process, which alone has its key


@dataclass(frozen=True)
class Gathering:
    """How other machines join."""

    quorum: int
    host: str
    port: int  # that machines join at; the scheduler has the next
    memory: int | None  # that this machine offers
    gateway: str | None = None  # where machines join instead, if this one is behind NAT


def first_address() -> str:
    """Of the first interface that is connected. Bridges for containers come after the machine's own."""
    states, addresses = psutil.net_if_stats(), psutil.net_if_addrs()
    for _, interface in socket.if_nameindex():
        for each in addresses.get(interface, []):
            if (
                each.family == socket.AF_INET
                and states[interface].isup
                and not each.address.startswith("127.")
            ):
                return each.address
    raise DinError("this machine has no IPv4 address that others could reach; give one with --grpc-host")


class ServeWithOthers(Serve):
    """The scheduler makes the plan, and this machine joins as any other does."""

    def __init__(
        self, spec: NetworkSpec, name: str | None, options: Mapping[str, object], gathering: Gathering
    ) -> None:
        super().__init__(spec, name, options)
        self._gathering = gathering
        self._scheduler_options |= {
            "grpc-host": gathering.host,
            "grpc-port": gathering.port and gathering.port + 1,
            "machines": gathering.quorum,
            "network": spec.model_dump_json(by_alias=True),
        }
        self._chosen_token = own_token()
        self._token = self._chosen_token or generate_token()
        self._made_trusted_token = ensure_trusted_token() if spec.trusted_sites else None
        self._authority = new_authority("din", datetime.now(UTC), AUTHORITY_LIFETIME)

    def run(self) -> None:
        with Wallet() as self._wallet:
            self._wallet.put(self._issue())
            super().run()

    def _issue(self) -> Identity:
        return issue(self._authority, "first machine", datetime.now(UTC), LIFETIME)

    async def _supervise(self, tasks: asyncio.TaskGroup) -> None:
        """Any machine that joins may be behind NAT, so there is always a gateway."""
        host, port, address = self._gathering.host, self._gathering.port, self._gathering.gateway
        if not address:
            gateway = Gateway(host, port, self._token)
            tasks.create_task(gateway.run())
            address = join_address(host, gateway.port)
        self._tunnel = tunnel = Tunnel(address, self._token, FIRST_MACHINE)
        await tunnel.open()
        tasks.create_task(tunnel.keep_open())
        Whereabouts(
            tunnel.name, self._spec.scheduler_site, bool(self._gathering.gateway), tunnel.proxy
        ).bequeath()
        await super()._supervise(tasks)

    def _prepare(self, tasks: asyncio.TaskGroup) -> int:
        token, port = self._token, split_address(self._address)[1]
        scheduler = published(self._address if self._gathering.gateway else f":{port}")
        registrar = Registrar(self._authority, token, LOOPBACK, 0, scheduler)
        self._tunnel.offers |= {ENROLMENT_PORT: join_address(LOOPBACK, registrar.port), port: self._address}
        self._crew.offer_port = self._tunnel.offer_port
        tasks.create_task(registrar.run())
        tasks.create_task(self._wallet.keep_fresh(lambda: asyncio.to_thread(self._issue)))
        # A token that the user chose stays out of the log. In the environment, `ps` does not show one.
        where = f", with the same {TOKEN_VARIABLE}" if self._chosen_token else ""
        setting = "" if self._chosen_token else f"{TOKEN_VARIABLE}={token} "
        command = f"din join {self._tunnel.gateway}"
        print(f"On each other machine{where}, run:\n  {setting}{command}")
        if self._spec.sites:
            print(f"Add --site NAME to say where it is. This one is at {self._spec.scheduler_site}.")
        if self._spec.trusted_sites:
            made = self._made_trusted_token
            proof = f"{TRUSTED_TOKEN_VARIABLE}={made}" if made else f"the same {TRUSTED_TOKEN_VARIABLE}"
            trusted = " or ".join(f"--site {name}" for name in sorted(self._spec.trusted_sites))
            print(f"Only for a trusted machine, with {trusted}, also set {proof}")
        print(f"To call its gRPC from here, set {IDENTITY_VARIABLE}={self._wallet.folder}", flush=True)
        return 1

    async def _staff(self, profile: ModelProfile, tasks: asyncio.TaskGroup) -> Callable[[Description], bool]:
        Staffing(self._spec, profile).check_wishes()
        joiner = Joiner(
            self._crew,
            self._display,
            self._address,
            self._gathering.host,
            first=True,
            site=self._spec.scheduler_site,
        )
        tasks.create_task(joiner.run(self._gathering.memory, self._draft_memory))
        return lambda seen: not seen.missing
