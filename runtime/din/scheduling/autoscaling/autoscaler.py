"""Says how many copies of each stage the traffic needs. The operator or `din serve` starts and stops them."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from din.scheduling.autoscaling.meter import Meter
from din.scheduling.autoscaling.policy import Policy
from din.scheduling.modes import Modes
from din.scheduling.registry import Member
from din.scheduling.replica import Replica
from din.scheduling.request import Request
from din.scheduling.routes import longest_request
from din.spec.autoscaling import Autoscaling
from din.spec.choices import Role

log = logging.getLogger(__name__)


class Autoscaler:
    def __init__(self, modes: Modes, settings: Autoscaling, on_change: Callable[[], None]) -> None:
        self.wanted: dict[Role, int] = {}
        self.resting = False  # it is at zero or waking, so that missing layers are no fault
        self._network = network = modes.network
        self._hand_overs, self._tuner = modes.traffic.hand_overs, modes.tuner  # they want executors too
        self._on_change = on_change
        self._sleeps = settings.min_replicas == 0
        self._policies = {role: Policy(settings, role, time.monotonic()) for role in Role}
        self._meters = {role: Meter(engine.batcher) for role, engine in network.engines.items()}
        self._interval = self._policies[Role.DECODE].interval
        self._long_prompts = self._hand_overs.long_prompts
        self._busy = False
        self._waking_until: float | None = None
        self._leaving: set[Replica] = set()  # from before it woke; they may have been told to stop
        self._progress: set[tuple[str, str, int]] = set()
        self._timer: tuple[float, asyncio.TimerHandle] | None = None
        for role, engine in network.engines.items():
            engine.on_submit.append(partial(self._arrive, role))
        self._tuner.on_course.append(self._look)
        network.on_change.append(self._look_soon)
        network.engine.expect_executors()  # an earlier scheduler may have been waking them
        self._look()

    def would_wake(self) -> bool:
        """Whether a request would now be held while executors start."""
        wanted = self.wanted.get(Role.DECODE)
        if wanted is None:  # an earlier scheduler may have left it at zero
            return self._sleeps and not (self._waking_until or self._staffed(Role.DECODE))
        return wanted == 0

    def _look_soon(self) -> None:
        """For when an executor has come, gone or got further."""
        self._look_at(time.monotonic() + self._interval)

    def _arrive(self, role: Role, request: Request) -> None:
        self._meters[role].arrive(request, time.monotonic())
        if not self._busy:
            self._look()

    def _look(self) -> None:
        if self._timer:
            self._timer[1].cancel()
        now, network, self._timer = time.monotonic(), self._network, None
        samples = {role: meter.sample(now, self._staffed(role)) for role, meter in self._meters.items()}
        # While there is no prefill executor, the others compute the prompts that one would have had.
        if self._hand_overs.long_prompts > self._long_prompts:
            samples[Role.PREFILL] = replace(samples[Role.PREFILL], open=max(1, samples[Role.PREFILL].open))
        self._long_prompts = self._hand_overs.long_prompts
        if self._tuner.courses:  # one copy of each stage will do
            samples[Role.DECODE] = replace(samples[Role.DECODE], open=max(1, samples[Role.DECODE].open))
        if samples[Role.DECODE].open and self.would_wake():
            self._leaving = set(network.engine.batcher.replicas)
            self._wait_for_executors(now)
        for role, policy in self._policies.items():
            policy.observe(samples[role], now)
        self._follow_waking(now)
        self._busy = any(engine.batcher.requests for engine in network.engines.values())
        self._publish()
        is_needed = self._busy or self._tuner.courses
        dues = [now + self._interval] if is_needed else [each.due for each in self._policies.values()]
        for due in filter(None, [*dues, self._waking_until]):
            self._look_at(due)

    def _wait_for_executors(self, now: float) -> None:
        self._network.engine.expect_executors()
        self._waking_until = now + self._network.settings.recovery.wait_seconds

    def _follow_waking(self, now: float) -> None:
        """It lasts until new executors serve, or have got no further for as long as a request may wait."""
        if self._waking_until is None:
            return
        members = self._staffed(Role.DECODE)
        progress = {(member.node_id, member.progress.activity, member.progress.done) for member in members}
        if progress - self._progress:
            self._wait_for_executors(now)
        self._progress = progress
        fresh = set(self._network.engine.batcher.replicas) - self._leaving
        given_up = now >= self._waking_until or self._policies[Role.DECODE].wanted == 0
        if given_up or longest_request(fresh, self._network.profile.layer_count):
            self._waking_until, self._leaving = None, set()

    def _publish(self) -> None:
        wanted = {role: policy.wanted for role, policy in self._policies.items() if policy.wanted is not None}
        resting = wanted.get(Role.DECODE) == 0 or self._waking_until is not None
        for role, copies in wanted.items() - self.wanted.items():
            log.info("copies wanted of each %s stage: %d", role, copies)
        if (wanted, resting) != (self.wanted, self.resting):
            self.wanted, self.resting = wanted, resting
            self._on_change()

    def _staffed(self, role: Role) -> list[Member]:
        members = (each for each in self._network.registry.values() if each.role is role and each.attached)
        return [member for member in members if not (member.replica and member.replica.draining)]

    def _look_at(self, when: float) -> None:
        if self._timer is None or when < self._timer[0]:
            if self._timer:
                self._timer[1].cancel()
            self._timer = when, asyncio.get_running_loop().call_later(when - time.monotonic(), self._look)
