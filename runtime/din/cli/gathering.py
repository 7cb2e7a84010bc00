"""`din serve --machines`: the first machine of a network that others join."""

import asyncio
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import psutil

from din.cli.joiner import Joiner
from din.cli.serve import Serve
from din.errors import DinError
from din.planner.profile import ModelProfile
from din.scheduling.staffing import Staffing
from din.spec.resources import NetworkSpec
from din.transport.description import Description
from din.transport.tokens import TOKEN_VARIABLE, generate_token, own_token


@dataclass(frozen=True)
class Gathering:
    """How other machines join."""

    quorum: int
    host: str
    port: int
    memory: int | None  # that this machine offers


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
        self, spec: NetworkSpec, name: str | None, http: Mapping[str, object], gathering: Gathering
    ) -> None:
        super().__init__(spec, name, http)
        self._gathering = gathering
        self._scheduler_options |= {
            "grpc-host": gathering.host,
            "grpc-port": gathering.port,
            "machines": gathering.quorum,
            "network": spec.model_dump_json(by_alias=True),
        }
        self._generated_token = None if own_token() else generate_token()
        if self._generated_token:
            os.environ[TOKEN_VARIABLE] = self._generated_token

    def _prepare(self) -> int:
        # A token that the user chose stays out of the log.
        where = "" if self._generated_token else f", with the same {TOKEN_VARIABLE}"
        option = f" --token {self._generated_token}" if self._generated_token else ""
        print(f"On each other machine{where}, run:\n  din join {self._address}{option}", flush=True)
        return 1

    async def _staff(self, profile: ModelProfile, tasks: asyncio.TaskGroup) -> Callable[[Description], bool]:
        Staffing(self._spec, profile).check_wishes()
        joiner = Joiner(self._crew, self._display, self._address, self._gathering.host, first=True)
        tasks.create_task(joiner.run(self._gathering.memory))
        return lambda seen: not seen.missing
