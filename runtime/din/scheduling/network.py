"""Who is in the network: executors join, report, are put out, and stand in for one another."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator

from din.planner.profile import ModelProfile
from din.scheduling.checkups import check_until_lost, seconds_stuck
from din.scheduling.engine import Engine
from din.scheduling.hooks import Hook
from din.scheduling.link_map import LinkMap
from din.scheduling.pages import PagePool
from din.scheduling.recoveries import Recoveries
from din.scheduling.registry import Member, Registry
from din.scheduling.replica import Replica
from din.scheduling.routes import first_gap
from din.scheduling.takeover import cover_gap, hand_back
from din.spec.choices import Role, Transport
from din.spec.layers import LayerRange
from din.spec.scheduling import SchedulerSettings
from din.transport import din_pb2
from din.transport.pool import ChannelPool
from din.transport.steps import INT8, int8_bytes, pages_for

LOST_REMEMBERED = 256
DRAIN_POLL_SECONDS = 0.1
# An executor that no request needs any more has this long to finish what a mode has for it.
PARTING_SECONDS = 10.0

log = logging.getLogger(__name__)


class Network:
    def __init__(self, profile: ModelProfile, settings: SchedulerSettings) -> None:
        self.profile = profile
        self.settings = settings
        self.registry = Registry()
        self.lost: dict[str, str] = {}
        is_rounded = settings.links.activations == INT8
        self.links = LinkMap(int8_bytes(profile.hidden_size) if is_rounded else profile.boundary_bytes)
        self.engines = {
            role: Engine(profile, settings, self, secrets.randbits(64), self.links) for role in Role
        }
        self.engine = self.engines[Role.DECODE]  # the one that callers' requests go to
        self.recoveries = Recoveries(lambda: self.engine.batcher.longest > 0)
        self.channels = ChannelPool(
            settings.routing.idle_channel_seconds, settings.health.limits.timeout_seconds
        )
        self._assignments: dict[str, LayerRange] = {}  # told to each executor when it next registers
        self._takeover: asyncio.TimerHandle | None = None
        self._has_served = False
        self._questions: set[asyncio.Task[None]] = set()

        # Where modes plug in, in the order of an executor's life.
        self.refusals: list[Callable[[din_pb2.RegisterRequest], str | None]] = []
        self.on_register = Hook[[Member, din_pb2.RegisterResponse]]()  # a listener may add to the terms
        self.on_enlisted = Hook[[Member]]([self.recoveries.note_arrival])
        self.on_heard: set[Callable[[str], None]] = set()  # with the site; for every report, so seldom used
        self.readers: dict[str, Callable[[Member, din_pb2.Report], None]] = {}  # by the report's kind
        self.excuse: Callable[[Member], Awaitable[bool]] = _no_excuse  # for failing its health checks
        self.detainers: list[Callable[[Replica], bool]] = []  # whether one that is leaving is still needed
        self.on_lost = Hook[[Member, str]]([self.recoveries.note_loss])  # with the reason
        self.on_removed = Hook[[Member]]()  # lost or not
        self.on_change = Hook[[]]()  # in what the network would say of itself

    def replicas(self) -> Iterator[Replica]:
        """Of every role."""
        return (replica for engine in self.engines.values() for replica in engine.batcher.replicas)

    def missing(self) -> str | None:
        """Why no request can be served; None while one can."""
        gap = first_gap(
            (replica.layers for replica in self.engine.batcher.replicas), self.profile.layer_count
        )
        if gap is None:
            return None
        for member in self.registry.holders(gap.start):
            if member.attached and member.replica is None and member.role is Role.DECODE:
                return f"layers {member.layers} are not ready: {member.node_id} is {member.progress.activity}"
        return f"no executor serves layers {gap} (held: {self.registry.held()})"

    def send(self, replica: Replica, step: din_pb2.Step) -> None:
        self.registry[replica.name].outbox.put_nowait(din_pb2.Frame(step=step))

    def send_errand(self, replica: Replica, errand: din_pb2.Step) -> None:
        errand.term = self.engines[self.registry[replica.name].role].term
        self.send(replica, errand)

    def suspect(self, replica: Replica) -> None:
        self.registry[replica.name].suspected.set()

    def trip_if_stuck(self, replica: Replica) -> None:
        """A step that does not come back does not say where it is, so its executors are asked."""

        engine = self.engines[self.registry[replica.name].role]

        async def ask() -> None:
            seconds = await seconds_stuck(replica.address, self.settings.health.limits, self.channels)
            if seconds > self.settings.deadline.floor_seconds:
                engine.trip(replica, f"it has finished no layer for {seconds:.1f} s")

        self._questions.add(task := asyncio.create_task(ask()))
        task.add_done_callback(self._questions.discard)

    def register(self, request: din_pb2.RegisterRequest) -> din_pb2.RegisterResponse:
        layers = LayerRange(request.layer_start, request.layer_end)
        if refusal := self._refusal(request, layers):
            return din_pb2.RegisterResponse(refusal=refusal)
        if (assigned := self._assignments.pop(request.node_id, layers)) != layers:
            hold = din_pb2.Layers(start=assigned.start, end=assigned.end)
            return din_pb2.RegisterResponse(refusal=f"it is to hold layers {assigned}", hold=hold)
        for other in list(self.registry.values()):
            if other.node_id == request.node_id or (other.attached and other.address == request.address):
                self.remove(other, "another executor registered in its place")
        if request.returning and not self._has_served:  # the network served under an earlier scheduler
            self._has_served = True
            self.engine.expect_executors()
        home = LayerRange(request.home.start, request.home.end) if request.HasField("home") else layers
        role = Role.PREFILL if request.prefill else Role.DECODE
        member = self.registry[request.node_id] = Member(
            request.node_id,
            request.address,
            layers,
            home,
            request.memory,
            request.followers,
            role,
            request.site,
            request.node,
        )
        response = din_pb2.RegisterResponse(
            success=True,
            term=self.engines[role].term,
            epoch=self.engines[role].batcher.epoch,
            stall_seconds=self.settings.health.limits.stall_seconds,
            idle_channel_seconds=self.settings.routing.idle_channel_seconds,
            step_failures=self.settings.health.step_failures,
            collective_links=self.settings.transport is Transport.COLLECTIVE,
        )
        self.on_register(member, response)
        self.on_change()
        return response

    def remove(self, member: Member, reason: str, lost: bool = True, culprit: str | None = None) -> None:
        """Fences it: its stream ends, and nothing that it still says is heard."""
        if self.registry.get(member.node_id) is not member:
            return
        log.log(logging.WARNING if lost else logging.INFO, "%s is out: %s", member.node_id, reason)
        del self.registry[member.node_id]
        member.outbox.put_nowait(None)
        for rank in member.ranks:
            self.channels.drop(rank.address)
        if member.checkups:
            member.checkups.cancel()
        if lost:
            self.lost[culprit or member.node_id] = reason
            if len(self.lost) > LOST_REMEMBERED:
                del self.lost[next(iter(self.lost))]
        if member.replica:
            self.engines[member.role].remove_replica(member.replica, reason)
        if lost:
            self.on_lost(member, reason)
        self.on_removed(member)
        self._plan_takeover()
        self.on_change()

    def hear(self, member: Member, report: din_pb2.Report) -> None:
        if self.registry.get(member.node_id) is not member:
            return
        member.heard_at, engine = time.monotonic(), self.engines[member.role]
        for listener in self.on_heard:
            listener(member.site)
        match report.WhichOneof("kind"), member.replica:
            case "result", _:
                engine.complete(report.result)
            case "failure", Replica() as replica:
                error = f"layers {member.layers} failed: {report.failure.message}"
                engine.fail(replica, report.failure.step, error)
            case "broken_link", Replica() as replica:
                engine.link_broke(replica, report.broken_link)
            case "draining", Replica() as replica:
                replica.draining = True
                engine.reroute()
                self._dismiss_when_idle(member, replica)
            case "progress", _:
                member.progress = report.progress
                self._clear(member)  # it has been started again
                self.on_change()
            case "ready", None if member.checkups is None:
                member.checkups = asyncio.create_task(self._check_up(member, report.ready))
            case kind, _ if kind in self.readers:
                self.readers[kind](member, report)

    def _refusal(self, request: din_pb2.RegisterRequest, layers: LayerRange) -> str | None:
        if not request.node_id or not request.address:
            return "node_id and address are needed"
        if not 0 <= layers.start <= layers.end < self.profile.layer_count:
            return f"layers {layers} are not a range within the model's, 0-{self.profile.layer_count - 1}"
        if len(request.followers) >= self.profile.heads:
            return f"it has more ranks than the model's {self.profile.heads} attention heads"
        if request.fingerprint not in ("", self.profile.fingerprint):
            return "its model, revision, dtype or quantization is not the scheduler's"
        return next(filter(None, (refusal(request) for refusal in self.refusals)), None)

    def _enlist(self, member: Member, capacity: din_pb2.Capacity) -> None:
        log.info("%s is ready with layers %s", member.node_id, member.layers)
        tokens = self.settings.prefix_cache_tokens
        pool = PagePool(capacity.kv_pages, capacity.idle_pages if tokens is None else pages_for(tokens))
        member.replica = Replica(
            member.node_id, member.address, member.layers, capacity.step_tokens, pool, member.site
        )
        member.progress = din_pb2.Progress(activity="ready")
        self._clear(member)
        self.engines[member.role].add_replica(member.replica)
        self.on_enlisted(member)
        self._has_served |= self.missing() is None
        self._reassign(hand_back(self.profile, self._staying()))
        self._plan_takeover()
        self.on_change()

    async def _check_up(self, member: Member, capacity: din_pb2.Capacity) -> None:
        """It serves only once it has passed: reaching the scheduler does not show that it can be reached."""

        def enlist() -> None:
            if not member.replica:
                self._enlist(member, capacity)

        reason, culprit = await check_until_lost(
            member, self.settings.health.limits, self.links, self.channels, enlist, self.excuse
        )
        self.remove(member, reason, culprit=culprit)

    def _clear(self, member: Member) -> None:
        for rank in member.ranks:
            self.lost.pop(rank.node_id, None)

    def _dismiss_when_idle(self, member: Member, replica: Replica, lingered: float = 0) -> None:
        if not replica.holdings:
            if lingered >= PARTING_SECONDS or not any(needs(replica) for needs in self.detainers):
                self.remove(member, "it was asked to stop", lost=False)
                return
            lingered += DRAIN_POLL_SECONDS
        asyncio.get_running_loop().call_later(
            DRAIN_POLL_SECONDS, self._dismiss_when_idle, member, replica, lingered
        )

    def _staying(self) -> list[Member]:
        """Prefill executors stand in for none, since prompts can do without them."""
        decoding = (member for member in self.registry.values() if member.role is Role.DECODE)
        return [member for member in decoding if member.replica and not member.replica.draining]

    def _plan_takeover(self) -> None:
        if self._takeover:
            self._takeover.cancel()
        if self._has_served and self.missing():
            delay = self.settings.recovery.takeover_seconds
            self._takeover = asyncio.get_running_loop().call_later(delay, self._take_over)

    def _take_over(self) -> None:
        # An executor that is still loading may close the gap; this runs again when it is ready or out.
        loading = (member for member in self.registry.values() if member.attached and member.replica is None)
        if not any(member.role is Role.DECODE for member in loading):
            self._reassign(cover_gap(self.profile, self._staying(), self.settings.trusted_sites))

    def _reassign(self, moves: dict[Member, LayerRange]) -> None:
        for member, layers in moves.items():
            self._assignments[member.node_id] = layers
            self.remove(member, f"it changes from layers {member.layers} to {layers}", lost=False)


async def _no_excuse(member: Member) -> bool:
    return False
