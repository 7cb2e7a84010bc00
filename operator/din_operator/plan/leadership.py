"""Who is who among the scheduler pods of one release."""

from dataclasses import dataclass

from din.transport.description import Description
from din_operator.kinds import Body, condition, is_ready, is_terminating, label, name_of
from din_operator.names import COMPONENT_LABEL, RELEASE_LABEL
from din_operator.plan.observed import Family, Word


def scheduler_pods(family: Family) -> list[Body]:
    return [pod for pod in family.pods if label(pod, COMPONENT_LABEL) == "scheduler"]


@dataclass(frozen=True)
class Leadership:
    family: Family
    release: str

    @property
    def pods(self) -> list[Body]:
        return [pod for pod in scheduler_pods(self.family) if label(pod, RELEASE_LABEL) == self.release]

    @property
    def staying(self) -> list[Body]:
        return [pod for pod in self.pods if not is_terminating(pod)]

    @property
    def leader(self) -> Body | None:
        """It leads also while it drains. One whose node has died seems to lead too: the later counts."""
        leading = [pod for pod in self.pods if (said := self.said(pod)) and said.profile]
        return max(leading, key=lambda pod: (not is_terminating(pod), _ready_since(pod)), default=None)

    @property
    def word(self) -> Word | None:
        return self.family.words[name_of(self.leader)] if self.leader else None

    @property
    def description(self) -> Description | None:
        return self.word.description if self.word else None

    @property
    def heir(self) -> Body | None:
        """Of the pods that stay and listen, the nearest to leading."""
        listening = [pod for pod in self.staying if self.said(pod)]
        return max(listening, key=lambda pod: (pod is self.leader, self.stands_by(pod)), default=None)

    @property
    def deposed(self) -> list[Body]:
        """Still ready in Kubernetes' eyes, and so still in the Services, though another leads since."""
        since = _ready_since(self.leader) if self.leader else ""
        return [pod for pod in self.staying if is_ready(pod) and _ready_since(pod) < since]

    def said(self, pod: Body) -> Description | None:
        word = self.family.words.get(name_of(pod))
        return word.description if word else None

    def stands_by(self, pod: Body) -> bool:
        said = self.said(pod)
        return said is not None and said.standing_by


def _ready_since(pod: Body) -> str:
    return str(condition(pod, "Ready")["lastTransitionTime"]) if is_ready(pod) else ""
