"""What a scheduler and the machines that join it tell one another."""

from importlib.metadata import version

from pydantic import BaseModel, ConfigDict, Field

from din.spec.choices import Device, Role
from din.spec.layers import LayerRange
from din.spec.machines import MachineSpec
from din.spec.resources import NetworkSpec

HEARTBEAT_SECONDS = 1.0


def own_version() -> str:
    return version("din")


def machine_of(node_id: str) -> str:
    return node_id.partition("/")[0]


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True)


class Invitation(_Message):
    spec: NetworkSpec
    folder: str | None  # where the scheduler has the model, unless it is from the Hub


class Share(_Message):
    """What one rank has of a machine."""

    machine: str
    slot: int  # which of its GPUs
    memory: int


class Post(_Message):
    """The place of one executor. It stays in the plan when its machine is lost, for another to fill."""

    name: str
    role: Role = Role.DECODE
    layers: LayerRange
    device: Device
    shares: tuple[Share, ...]  # one for each rank
    rendezvous: str = ""  # where rank 0 listens for the others, once its machine has said
    site: str = ""  # of all its machines

    @property
    def machines(self) -> list[str]:
        return list(dict.fromkeys(share.machine for share in self.shares))


class Plan(_Message):
    posts: tuple[Post, ...] = ()  # none until the machines have been able to hold the model
    makeshift: bool = False  # it lacks the stages, ranks, replicas or prefill that were asked for

    @property
    def machines(self) -> set[str]:
        return {machine for post in self.posts for machine in post.machines}


class Roster(_Message):
    """Every machine has all of it, so that a scheduler that is started again can ask any."""

    wishes: str = ""  # a digest of the spec that the plan is for
    number: int = 0  # rises with each change of the plan
    plan: Plan = Plan()
    machines: tuple[MachineSpec, ...] = ()
    problem: str | None = None  # why some layers have no machine


class Presence(_Message):
    """A machine's heartbeat."""

    machine: MachineSpec
    fingerprint: str  # of its copy of the model
    leaving: bool = False
    rendezvous: dict[str, str] = {}  # by post, for those whose rank 0 it has
    last_roster: Roster | None = None  # in the first of a stream
    trusted_token: str = Field(default="", repr=False)  # only from a machine at a trusted site
