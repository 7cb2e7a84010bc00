"""A ShardGroup's pods, as replicas. The ranks of one are of no use apart, so they stay and go together."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from din_operator import names
from din_operator.kinds import Body, is_ready, is_terminating, label, name_of


@dataclass(frozen=True)
class Replica:
    id: str
    size: int  # the pods that it should have
    parts: dict[int, Body]  # those that it has, by their number

    @property
    def pods(self) -> list[Body]:
        return [pod for _, pod in sorted(self.parts.items())]

    @property
    def first(self) -> Body:
        return self.pods[0]

    def has(self, check: Callable[[Body], bool]) -> bool:
        return any(map(check, self.pods))

    @property
    def lacking(self) -> range:
        return range(len(self.parts), self.size)

    @property
    def is_ready(self) -> bool:
        return not self.lacking and all(map(is_ready, self.pods))

    @property
    def is_broken(self) -> bool:
        """A pod is going or gone. One whose last pods were refused, as by a quota, is only unfinished."""
        is_unfinished = max(self.parts) < len(self.parts) and not self.has(is_ready)
        return self.has(is_terminating) or (bool(self.lacking) and not is_unfinished)

    @property
    def uselessness(self) -> tuple[bool, bool, str, str]:
        is_unplaced = self.has(lambda pod: "nodeName" not in pod["spec"])
        return (
            not self.is_ready,
            is_unplaced,
            self.first["metadata"]["creationTimestamp"],
            name_of(self.first),
        )


def replicas_among(pods: Iterable[Body]) -> list[Replica]:
    """The most useful first."""
    found: dict[tuple[str, int], dict[int, Body]] = defaultdict(dict)
    for pod in pods:
        number, size = map(int, label(pod, names.PART_LABEL).split("-of-"))
        found[label(pod, names.REPLICA_LABEL), size][number] = pod
    replicas = (Replica(id, size, parts) for (id, size), parts in found.items())
    return sorted(replicas, key=lambda replica: replica.uselessness)


def pods_of(replicas: Iterable[Replica]) -> list[Body]:
    return [pod for replica in replicas for pod in replica.pods]
