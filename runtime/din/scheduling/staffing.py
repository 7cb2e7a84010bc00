"""Which joined machine holds what. Pure.

A plan stays as it is until a machine in it has gone. Then the least that will do is done: a machine that
stands by takes its posts; or replicas or the scheduler's takeover make up for it; or there is a new plan.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from din.errors import DinError
from din.planner.machines import Machine, speed_of
from din.planner.offers import offers
from din.planner.one_machine import processes
from din.planner.profile import ModelProfile
from din.planner.roles import common_device, named_seats, plan_apart, role_specs
from din.planner.split import plan_stages
from din.planner.wishes import Wishes
from din.scheduling.registry import Member
from din.scheduling.routes import first_gap
from din.scheduling.takeover import cover_gap
from din.spec.choices import Device, Role
from din.spec.layers import LayerRange
from din.spec.machines import Gpus, MachineSpec
from din.spec.quantity import MIB, format_memory
from din.spec.resources import NetworkSpec
from din.transport.din_pb2 import Peer
from din.transport.roster import Plan, Post, Share

SHORTFALL_STEP = 16 * MIB


class Staffing:
    def __init__(self, spec: NetworkSpec, profile: ModelProfile) -> None:
        self._spec = spec
        self._profile = profile
        self._geography = Wishes.of(spec).geography
        unsaid = ("stages", "tensor_parallel", "ranks_per_pod", "prefill")
        self._makeshift = spec.model_copy(
            update=dict.fromkeys(unsaid) | {"replicas": 1, "stage_replicas": []}
        )

    def revise(self, plan: Plan, machines: Sequence[MachineSpec], has_served: bool) -> Plan:
        """DinError says what is missing, if some layers would be left with no machine."""
        if not plan.posts:
            return self._new_plan(machines, self._spec)
        if plan.makeshift:
            with suppress(DinError):
                return self._new_plan(machines, self._spec)
        present = {machine.name for machine in machines}
        for lost in sorted(plan.machines - present):
            plan = self._substitute(plan, lost, machines)
        decoding = [post for post in plan.posts if post.role is Role.DECODE]
        if self._can_serve([post for post in decoding if present.issuperset(post.machines)], has_served):
            return plan
        with suppress(DinError):
            return self._new_plan(machines, self._spec)
        return self._new_plan(machines, self._makeshift)

    def check_wishes(self) -> None:
        """Raises what no number of machines would mend."""
        vast = Machine("any", 2**60, most_ranks=2**20, site=self._geography.home)
        for own in role_specs(self._spec).values():
            plan_stages(self._profile, [vast], Wishes.of(own))

    def _new_plan(self, machines: Sequence[MachineSpec], spec: NetworkSpec) -> Plan:
        try:
            plans = plan_apart(spec, self._profile, machines)
        except DinError as error:
            raise DinError(f"{error}{self._remedy(machines, spec)}") from None
        # Each may use all of its seat, which leaves it room to stand in for a neighbour.
        posts = (
            Post(
                name=name,
                role=role,
                layers=stage.layers,
                device=seat.device,
                site=seat.site,
                shares=tuple(
                    Share(machine=machine, slot=slot, memory=seat.memory) for machine, slot in seat.places
                ),
            )
            for name, role, stage, seat in named_seats(plans)
        )
        return Plan(posts=tuple(posts), makeshift=spec is not self._spec)

    def _remedy(self, machines: Sequence[MachineSpec], spec: NetworkSpec) -> str:
        """The unnamed site stands for any."""
        for site in dict.fromkeys(["", self._geography.home]):
            if lack := self._shortfall(machines, spec, site):
                return f"; one more machine{site and f' at {site}'} with {format_memory(lack)} would do"
        return ""

    def _shortfall(self, machines: Sequence[MachineSpec], spec: NetworkSpec, site: str) -> int | None:
        """The memory of the smallest machine that would be enough, if one would."""

        def is_enough(memory: int) -> bool:
            gpus = Gpus(memory=str(memory)) if common_device(spec) is Device.CUDA else None
            extra = MachineSpec(name="another", memory=str(memory), gpus=gpus, site=site or None)
            with suppress(DinError):
                return bool(plan_apart(spec, self._profile, [*machines, extra]))
            return False

        profile, most = self._profile, max(map(processes, role_specs(spec).values()))
        plenty = most * profile.memory_needed(LayerRange(0, profile.layer_count - 1), profile.context)
        sizes = range(SHORTFALL_STEP, plenty + SHORTFALL_STEP, SHORTFALL_STEP)
        return sizes[bisect_left(sizes, True, key=is_enough)] if is_enough(sizes[-1]) else None

    def _substitute(self, plan: Plan, lost: str, machines: Sequence[MachineSpec]) -> Plan:
        """Gives a lost machine's posts to the nearest, then the fastest, idle one with room for all."""
        idle, busy = [], plan.machines
        first = next(post for post in plan.posts if lost in post.machines)  # only the trusted mix roles
        with suppress(DinError):
            idle = offers(
                [machine for machine in machines if machine.name not in busy], self._spec.for_role(first.role)
            )
        near = {self._geography.home, *(post.site for post in plan.posts)}
        idle = [offer for offer in idle if self._may_stand_in(offer.site, plan, lost)]
        idle.sort(key=lambda offer: speed_of(offer).seconds_per_byte())
        idle.sort(key=lambda offer: (offer.site != first.site, offer.site not in near))
        for floor in self._profile.kv_floors:
            for name in dict.fromkeys(offer.name for offer in idle):
                devices = {offer.device: offer for offer in idle if offer.name == name}
                if posts := self._moved(plan.posts, lost, devices, floor):
                    return plan.model_copy(update={"posts": posts})
        return plan

    def _may_stand_in(self, site: str, plan: Plan, lost: str) -> bool:
        """Ranks stay at one site, and the ends at trusted ones."""
        last = self._profile.layer_count - 1
        return all(
            (site == post.site or post.machines == [lost])
            and (self._geography.may_hold_ends([site]) or 0 < post.layers.start <= post.layers.end < last)
            for post in plan.posts
            if lost in post.machines
        )

    def _moved(
        self, posts: Sequence[Post], lost: str, devices: dict[Device, Machine], floor: int
    ) -> tuple[Post, ...] | None:
        wanted = Counter(post.device for post in posts for share in post.shares if share.machine == lost)
        free: dict[Device, list[Share]] = {}
        for device, count in wanted.items():
            if device not in devices or count > ((offer := devices[device]).slots or count):
                return None
            memory = offer.memory if offer.slots else offer.memory // count
            free[device] = [Share(machine=offer.name, slot=slot, memory=memory) for slot in range(count)]
        moved = []
        for post in posts:
            if lost in post.machines:
                shares = tuple(free[post.device].pop(0) if s.machine == lost else s for s in post.shares)
                needed = self._profile.for_ranks(len(shares)).memory_needed(post.layers, floor)
                if any(new.memory < needed for new in set(shares) - set(post.shares)):
                    return None
                rendezvous = "" if post.shares[0].machine == lost else post.rendezvous
                site = devices[post.device].site
                post = post.model_copy(update={"shares": shares, "rendezvous": rendezvous, "site": site})
            moved.append(post)
        return tuple(moved)

    def _can_serve(self, posts: Sequence[Post], may_take_over: bool) -> bool:
        """With these executors alone, once they have taken over what they can."""
        members = [
            Member(
                post.name, "", post.layers, post.layers, min(share.memory for share in post.shares),
                [Peer()] * (len(post.shares) - 1), site=post.site,
            )
            for post in posts
        ]  # fmt: skip
        for _ in posts if may_take_over else ():
            if not (moves := cover_gap(self._profile, members, self._geography.trusted)):
                break
            members = [replace(member, layers=moves.get(member, member.layers)) for member in members]
        return first_gap((member.layers for member in members), self._profile.layer_count) is None
