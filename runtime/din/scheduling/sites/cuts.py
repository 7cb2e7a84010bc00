"""Tells a cut link from a lost machine: when a whole site falls silent, its link is the likely cause.

Waiting for it costs a pause. Giving up on it costs its KV, and weights that are loaded twice.
"""

import asyncio
import math
import time
from collections.abc import Callable

from din.scheduling.network import Network
from din.scheduling.registry import Member
from din.spec.choices import Role
from din.transport.din_pb2 import RegisterResponse
from din.transport.roster import HEARTBEAT_SECONDS

QUIET_SECONDS = 2 * HEARTBEAT_SECONDS
PATIENCE_SECONDS = 20.0
SETTLING_SECONDS = 5.0  # after a cut, until every connection has noticed its end
LOOK_SECONDS = 0.1


class Cuts:
    def __init__(self, own_site: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.own_site = own_site
        self._clock = clock
        self._heard: dict[str, float] = {}
        self._returned: dict[str, float] = {}

    @property
    def sites(self) -> set[str]:
        """Those that are being waited for."""
        now = self._clock()
        return {site for site, at in self._heard.items() if QUIET_SECONDS < now - at < PATIENCE_SECONDS}

    def hear(self, site: str) -> None:
        if site != self.own_site:
            if (now := self._clock()) - self._heard.get(site, now) > QUIET_SECONDS:
                self._returned[site] = now
            self._heard[site] = now

    async def excuse(self, site: str, is_needed: Callable[[], bool]) -> bool:
        """Whether a silence there was a cut's, which has ended. It is waited for while `is_needed`."""
        while site in self.sites and is_needed():
            await asyncio.sleep(LOOK_SECONDS)
        return self._clock() - self._returned.get(site, -math.inf) < SETTLING_SECONDS


def wait_out_cuts(network: Network) -> Cuts:
    cuts = Cuts(network.settings.scheduler_site)

    def listen_if_far(member: Member, _: RegisterResponse) -> None:
        if member.site != cuts.own_site:
            network.on_heard.add(cuts.hear)

    def is_needed(member: Member) -> bool:
        if member.role is Role.PREFILL or not member.replica:
            return False
        return not network.engine.batcher.longest_welcome(without=lambda each: each.site == member.site)

    network.on_register.append(listen_if_far)
    network.excuse = lambda member: cuts.excuse(member.site, lambda: is_needed(member))
    return cuts
