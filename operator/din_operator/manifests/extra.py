"""What a mode adds to a pod. Each mode's module makes one, and the pod's own code only adds them up."""

from dataclasses import dataclass, field

from din_operator.kinds import Body


@dataclass(frozen=True, kw_only=True)
class Extra:
    options: list[str] = field(default_factory=list)
    env: list[Body] = field(default_factory=list)
    volumes: dict[str, Body] = field(default_factory=dict)  # by the folder that each is mounted at
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    def __add__(self, other: Extra) -> Extra:
        return Extra(
            options=self.options + other.options,
            env=self.env + other.env,
            volumes=self.volumes | other.volumes,
            labels=self.labels | other.labels,
            annotations=self.annotations | other.annotations,
        )
