"""What an executor, or one rank of it, is started with."""

from dataclasses import dataclass

from din.planner.ranks import SOLE_RANK, Rank
from din.spec.choices import Device, DType, Quantization, Role
from din.spec.layers import LayerRange
from din.transport.channels import WILDCARDS, host_facing


@dataclass(frozen=True)
class ExecutorOptions:
    model: str
    layers: LayerRange
    scheduler: str
    revision: str | None = None
    dtype: DType = DType.AUTO
    quantization: Quantization = Quantization.NONE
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
    probe_port: int | None = None
    role: Role = Role.DECODE
    site: str = ""

    def own_host(self) -> str:
        """Where other processes reach this one: on a wildcard address, the interface facing the scheduler."""
        return self.advertise or (host_facing(self.scheduler) if self.host in WILDCARDS else self.host)
