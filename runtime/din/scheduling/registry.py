"""The executors that have registered, and what each says of itself."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from din.scheduling.replica import Replica
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.transport.description import ExecutorDescription
from din.transport.din_pb2 import Frame, Peer, Progress
from din.transport.steps import PAGE_TOKENS


@dataclass(eq=False)
class Member:
    node_id: str
    address: str
    layers: LayerRange
    home: LayerRange  # the layers that it was started with
    memory: int = 0  # of each rank
    followers: Sequence[Peer] = ()
    role: Role = Role.DECODE
    site: str = ""
    node: str = ""
    attached: bool = False
    heard_at: float = 0.0
    progress: Progress = field(default_factory=lambda: Progress(activity="registered"))
    replica: Replica | None = None  # once its layers are loaded
    outbox: asyncio.Queue[Frame | None] = field(default_factory=asyncio.Queue)  # None ends its stream
    suspected: asyncio.Event = field(default_factory=asyncio.Event)  # asks for a health check now
    checkups: asyncio.Task[None] | None = None

    @property
    def ranks(self) -> list[Peer]:
        return [Peer(node_id=self.node_id, address=self.address), *self.followers]

    def describe(self) -> ExecutorDescription:
        return ExecutorDescription(
            node_id=self.node_id,
            address=self.address,
            layers=self.layers,
            ranks=len(self.ranks),
            role=self.role,
            site=self.site,
            ready=self.replica is not None,
            activity=self.progress.activity,
            done=self.progress.done,
            total=self.progress.total,
            kv_tokens=self.replica.pool.size * PAGE_TOKENS if self.replica else 0,
        )


class Registry(dict[str, Member]):
    """By node id."""

    def holders(self, layer: int) -> list[Member]:
        found = [member for member in self.values() if layer in member.layers.indices]
        return [member for member in found if member.replica] or found

    def held(self) -> str:
        return ", ".join(map(str, sorted({member.layers for member in self.values()}))) or "none"
