"""What a scheduler tells `din serve` and the operator about its network."""

from collections.abc import AsyncIterator
from contextlib import suppress

import grpc
from pydantic import BaseModel

from din.planner.profile import ModelProfile
from din.spec.adapters import AdapterStatus
from din.spec.choices import Role
from din.spec.layers import LayerRange
from din.spec.sites import LinkStatus
from din.transport import din_pb2
from din.transport.certificates import Identity
from din.transport.channels import open_aio_channel
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.drafts import DraftDescription


class ExecutorDescription(BaseModel):
    node_id: str
    address: str
    layers: LayerRange  # more than it was started with, while it stands in for a lost stage
    ranks: int = 1
    role: Role = Role.DECODE
    site: str = ""
    ready: bool
    activity: str  # while it is not ready: starting, downloading, loading or compiling
    done: int  # of `total` bytes, in that activity
    total: int
    kv_tokens: int


class Description(BaseModel):
    model: str  # as the scheduler was given it: a Hub id or a folder
    profile: ModelProfile | None  # None until the model is opened
    model_error: str | None  # why it could not be; the scheduler keeps trying
    missing: str | None  # why no request can be served; None while one can
    executors: list[ExecutorDescription]
    # By node id, why each executor, or the rank that was at fault, was put out. Kept until it returns.
    lost: dict[str, str] = {}
    draft: DraftDescription | None = None
    standing_by: bool = False  # the model is open, and another scheduler leads
    wanted: dict[Role, int] = {}  # copies of each stage, for each role that its autoscaler has an opinion on
    links: list[LinkStatus] = []  # rounded, and changed only when a link really has
    adapters: list[AdapterStatus] = []
    storage_error: str | None = None


async def describe(address: str, timeout: float = 3.0) -> Description | None:
    """Asks the scheduler at this gRPC address. None if it does not answer."""
    async with open_aio_channel(address) as channel:
        try:
            reply = await InferenceServiceStub(channel).Describe(din_pb2.DescribeRequest(), timeout=timeout)
        except grpc.RpcError:
            return None
    return Description.model_validate_json(reply.json)


async def watch(address: str, identity: Identity | None = None) -> AsyncIterator[Description]:
    """The description now, and whenever it changes. Ends when the scheduler cannot be reached."""
    async with open_aio_channel(address, identity) as channel:
        with suppress(grpc.RpcError):
            async for reply in InferenceServiceStub(channel).Watch(din_pb2.DescribeRequest()):
                yield Description.model_validate_json(reply.json)
