"""Which executor pods to give up on, on the scheduler's word. Kubernetes would take most of a minute."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from din_operator.kinds import Body, label, name_of
from din_operator.names import RELEASE_LABEL
from din_operator.plan.leadership import Leadership
from din_operator.plan.observed import Family
from din_operator.plan.pod_health import running_since

# Time for an executor that was put out by mistake to register again, and for a kubelet to report a crash.
GRACE = timedelta(seconds=3)
# A container's start is dated by its node's clock, in whole seconds.
_CLOCK_SLACK = timedelta(seconds=2)


@dataclass(frozen=True)
class Loss:
    pod: Body
    reason: str
    final_at: datetime

    @property
    def node(self) -> str:
        return str(self.pod["spec"]["nodeName"])


def losses(family: Family) -> list[Loss]:
    """A container that has stopped or started anew is its kubelet's to restart, with backoff."""
    found = []
    for release in {label(pod, RELEASE_LABEL) for pod in family.pods}:
        if word := Leadership(family, release).word:
            for pod in family.pods:
                since, started = word.lost_since.get(name_of(pod)), running_since(pod)
                if since and started and started < since - _CLOCK_SLACK:
                    found.append(Loss(pod, word.description.lost[name_of(pod)], since + GRACE))
    return found
