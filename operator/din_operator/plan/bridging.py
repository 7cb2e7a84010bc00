"""Decides how long a ShardGroup's outdated replicas serve on, and when one must give up its room."""

from datetime import datetime

from din.spec.resources import InferenceNetwork
from din_operator import names
from din_operator.kinds import is_terminating, label
from din_operator.manifests.executor import Executor
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import ObservedGroup
from din_operator.plan.pod_health import (
    asks_for_more,
    holds_room,
    lacks_room,
)
from din_operator.plan.replicas import Replica


def still_needed(
    seen: ObservedGroup,
    network: InferenceNetwork,
    executor: Executor,
    older: list[Replica],
    kept: list[Replica],
) -> list[Replica]:
    """Those that are out of date and must serve on: for their replacement, or for their own scheduler."""
    outgoing, needed = network.status.outgoing, []
    shortfall = seen.group.spec.replicas - sum(each.is_ready for each in kept)
    for replica in older:
        release = label(replica.first, names.RELEASE_LABEL)
        if release != executor.model.spec_digest:
            if (outgoing and outgoing.model.spec_digest == release) or Leadership(
                seen.family, release
            ).leader:
                needed.append(replica)
        elif shortfall > 0 and replica.is_ready:
            needed.append(replica)
            shortfall -= 1
    return needed


def in_the_way(
    seen: ObservedGroup, bridging: list[Replica], kept: list[Replica], now: datetime
) -> list[Replica]:
    """Without room for both, old replicas go one at a time, each once the new ones before it work."""
    is_vacating = any(is_terminating(pod) and holds_room(pod, now) for pod in seen.own(seen.family.pods))
    unready = [each for each in kept if not each.is_ready]
    if is_vacating or not (bridging and unready) or not all(each.has(lacks_room) for each in unready):
        return []
    # A larger one may fit nowhere. Until one works, at most one old replica is risked, and never the last.
    is_doubtful = unready == kept and _asks_for_more(unready[0], bridging[-1])
    return [] if is_doubtful and len(bridging) < max(2, len(kept)) else bridging[-1:]


def _asks_for_more(new: Replica, old: Replica) -> bool:
    return new.size > old.size or asks_for_more(new.first, old.first)
