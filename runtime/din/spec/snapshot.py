"""A network at one moment, as /admin/status gives it to `din status` and the page."""

from typing import Literal

from pydantic import BaseModel

from din.spec.choices import Role
from din.spec.layers import LayerRange

NetworkState = Literal["serving", "starting", "recovering", "standing by", "asleep", "unavailable"]
ExecutorState = Literal["loading", "ready", "draining", "breaker open", "bad link"]


class Loading(BaseModel):
    activity: str
    done: int  # of `total` bytes; both are 0 where that is not known
    total: int


class Executor(BaseModel):
    name: str
    node: str  # of rank 0
    site: str
    ranks: int
    state: ExecutorState
    loading: Loading | None
    memory_bytes: int  # that each rank may use
    weight_bytes: int  # of each rank
    kv_used_tokens: int
    kv_tokens: int
    requests: int
    step_ms: float | None  # the median of its last steps
    busy: float  # the share of the last seconds that it spent computing


class Stage(BaseModel):
    role: Role
    layers: LayerRange
    replicas: list[Executor]  # none where the layers are missing
    step_ms: float | None = None  # the mean of its replicas'
    slowest: bool = False


class Link(BaseModel):
    sender: str | None  # None is the scheduler
    receiver: str | None
    sender_site: str
    receiver_site: str
    one_way_ms: float | None = None
    # Half a probe's round trip, or this link's share of the time that steps spent outside their stages.
    source: Literal["probes", "steps"] | None = None
    jitter_ms: float | None = None
    megabits_per_second: float | None = None
    degraded: bool = False


class Queue(BaseModel):
    running: int = 0
    waiting: int = 0
    preemptions: int = 0  # since the scheduler began to lead


class Recovery(BaseModel):
    node_id: str
    layers: LayerRange
    reason: str
    at: float  # seconds since 1970
    seconds: float | None = None  # until there was a route again: 0 if one was left, None while there is none


class Traffic(BaseModel):
    """Means over a stretch of time. A latency is None if the stretch had nothing to time."""

    at: float = 0  # when it ended
    tokens_per_second: float = 0  # of answers
    first_token_ms: float | None = None
    token_gap_ms: float | None = None
    running: int = 0
    waiting: int = 0


class Snapshot(BaseModel):
    version: str  # of din
    at: float
    model: str
    state: NetworkState
    problem: str | None  # why no request can be served
    layer_count: int | None = None  # None until the model is open
    weight_type: str | None = None
    site: str = ""  # the scheduler's
    stages: list[Stage] = []  # by role, and then in the order that a token passes them
    links: list[Link] = []
    queue: Queue = Queue()
    recoveries: list[Recovery] = []  # the newest first
    traffic: Traffic = Traffic()  # of the last seconds
    history: list[Traffic] = []  # the oldest first
