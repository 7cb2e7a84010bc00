"""What an executor, or one rank of it, is started with."""

import socket
from dataclasses import dataclass

from din.errors import DinError
from din.planner.ranks import SOLE_RANK, Rank
from din.spec.choices import Device, DType
from din.spec.layers import LayerRange
from din.transport.channels import split_address


@dataclass(frozen=True)
class ExecutorOptions:
    model: str
    layers: LayerRange
    scheduler: str
    revision: str | None = None
    dtype: DType = DType.AUTO
    device: Device = Device.AUTO
    memory: int | None = None
    threads: int | None = None
    host: str = "127.0.0.1"
    port: int = 0
    advertise: str | None = None
    node_id: str | None = None
    gpu: int = 0
    rank: Rank = SOLE_RANK
    rendezvous: str = ""  # where the ranks after the first find it

    def own_host(self) -> str:
        """Where other processes reach this one: on a wildcard address, the interface facing the scheduler."""
        if self.advertise or self.host not in ("0.0.0.0", "::"):
            return self.advertise or self.host
        try:
            found = socket.getaddrinfo(*split_address(self.scheduler), type=socket.SOCK_DGRAM)
            family, kind, _, _, address = found[0]
            with socket.socket(family, kind) as probe:
                probe.connect(address)  # chooses a route, and sends nothing
                return str(probe.getsockname()[0])
        except OSError as error:
            raise DinError(f"cannot find a route to the scheduler at {self.scheduler}: {error}") from None
