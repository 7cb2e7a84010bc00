"""The machines that have joined, and the plan for them. Does no I/O and reads no clock.

Silence is counted in ticks, so a scheduler that is held up itself loses no machine by it.
"""

import hashlib
from collections.abc import Set
from dataclasses import dataclass, field

from din.errors import DinError
from din.planner.profile import ModelProfile
from din.scheduling.staffing import Staffing
from din.spec.machines import MachineSpec
from din.spec.resources import NetworkSpec
from din.transport.roster import HEARTBEAT_SECONDS, Plan, Presence, Roster

TICK_SECONDS = 0.25
SILENT_TICKS = round(4 * HEARTBEAT_SECONDS / TICK_SECONDS)


@dataclass
class _Joined:
    machine: MachineSpec
    leaving: bool = False
    rendezvous: dict[str, str] = field(default_factory=dict)
    silent_ticks: int = 0


class Membership:
    def __init__(self, spec: NetworkSpec, profile: ModelProfile, quorum: int) -> None:
        """The first plan waits for `quorum` machines."""
        self.roster = Roster(wishes=hashlib.sha256(spec.model_dump_json().encode()).hexdigest()[:16])
        self._staffing = Staffing(spec, profile)
        self._quorum = quorum
        self._trusted = spec.trusted_sites
        self._joined: dict[str, _Joined] = {}
        self._has_served = False
        self._settled = False

    def hear(self, presence: Presence) -> None:
        # A roster from the scheduler before this one says who is trusted, so only the trusted are believed.
        is_believed = not self._trusted or presence.machine.site in self._trusted
        if (last := presence.last_roster) and is_believed and self._is_newer(last):
            self.roster, self._settled = last, False
            self._joined = {machine.name: _Joined(machine) for machine in last.machines} | self._joined
        self._joined[presence.machine.name] = _Joined(presence.machine, presence.leaving, presence.rendezvous)

    def hang_up(self, name: str) -> None:
        if name in self._joined:
            self._joined[name].silent_ticks = SILENT_TICKS

    def tick(self, working: Set[str], serving: bool, cut_off: Set[str] = frozenset()) -> None:
        """A silent machine is lost, unless its site is `cut_off`, or it is `working`: has an executor."""
        self._has_served |= serving
        for name, joined in list(self._joined.items()):
            joined.silent_ticks = 0 if (joined.machine.site or "") in cut_off else joined.silent_ticks + 1
            if joined.silent_ticks > SILENT_TICKS and name not in working:
                del self._joined[name]
        machines = tuple(each.machine for _, each in sorted(self._joined.items()) if not each.leaving)
        plan, problem = self.roster.plan, self.roster.problem
        if machines != self.roster.machines or not self._settled:
            (plan, problem), self._settled = self._revise(machines), True
        plan = self._with_rendezvous(plan)
        number = self.roster.number + (plan != self.roster.plan)
        self.roster = Roster(
            wishes=self.roster.wishes, number=number, plan=plan, machines=machines, problem=problem
        )

    def _is_newer(self, other: Roster) -> bool:
        return other.wishes == self.roster.wishes and other.number > self.roster.number

    def _revise(self, machines: tuple[MachineSpec, ...]) -> tuple[Plan, str | None]:
        plan = self.roster.plan
        if not plan.posts and len(machines) < self._quorum:
            return plan, f"{len(machines)} of {self._quorum} machines have joined"
        try:
            return self._staffing.revise(plan, machines, self._has_served), None
        except DinError as error:
            return plan, str(error)

    def _with_rendezvous(self, plan: Plan) -> Plan:
        posts = list(plan.posts)
        for index, post in enumerate(posts):
            leader = self._joined.get(post.shares[0].machine)
            if leader and (address := leader.rendezvous.get(post.name, post.rendezvous)) != post.rendezvous:
                posts[index] = post.model_copy(update={"rendezvous": address})
        return plan.model_copy(update={"posts": tuple(posts)})
