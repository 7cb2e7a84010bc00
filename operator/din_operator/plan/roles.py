"""What a network asks for in each role: which split, and how many copies of it.

The prefill split is made in the room that the decode split leaves, and so is made anew whenever that is.
"""

from din.spec.choices import Role
from din.spec.executors import ExecutorSettings
from din.spec.resources import InferenceNetwork, NetworkSpec
from din.spec.status import NetworkStatus, ResolvedModel, Split
from din_operator import names


def wanted_roles(spec: NetworkSpec) -> list[Role]:
    """Those that need a split. At `replicas: 0` neither does."""
    return [role for role in spec.roles if spec.replicas and spec.for_role(role).replicas]


def split_id(spec: NetworkSpec, role: Role, fingerprint: str) -> str:
    # Defaults are left out so that a release which adds a field changes no digest.
    shaping = {"stages", "device", "sites", *ExecutorSettings.model_fields}
    asked = spec.for_role(role).model_dump(mode="json", exclude_defaults=True, include=shaping)
    if role is Role.DECODE:
        return names.digest(asked, names.release_of(spec), fingerprint)
    return names.digest(asked, split_id(spec, Role.DECODE, fingerprint))


def answers(spec: NetworkSpec, role: Role, model: ResolvedModel | None, split: Split | None) -> bool:
    return bool(model and split and split.id == split_id(spec, role, model.fingerprint))


def current_roles(spec: NetworkSpec, status: NetworkStatus) -> list[Role]:
    """Those whose split answers the present spec. Prefill waits until a rollout has ended."""
    return [
        role
        for role in wanted_roles(spec)
        if answers(spec, role, status.model, status.split_of(role))
        and (role is Role.DECODE or status.outgoing is None)
    ]


def group_names(network: InferenceNetwork, *splits: Split | None) -> list[str]:
    return [
        names.group_name(network.metadata.name, split.id, index)
        for split in splits
        if split
        for index in range(len(split.stages))
    ]


def as_planned(spec: NetworkSpec, role: Role) -> NetworkSpec:
    """With the copies that a split must have room for. Further ones take what room there is."""
    fewest = max(1, spec.autoscaling.range_of(role).min_replicas) if spec.autoscaling else None
    return _with_replicas(spec.for_role(role), fewest)


def as_scaled(spec: NetworkSpec, status: NetworkStatus, role: Role) -> NetworkSpec:
    """With the copies that the traffic calls for now."""
    count = status.autoscaling.replicas_of(role) if spec.autoscaling and status.autoscaling else None
    return _with_replicas(as_planned(spec, role), count)


def as_run(spec: NetworkSpec, status: NetworkStatus, role: Role) -> NetworkSpec:
    """With the copies that its newest split runs: at least one, until that has been seen to work."""
    scaled, split = as_scaled(spec, status, role), status.split_of(role)
    is_on_trial = spec.autoscaling and split and not split.proven
    return _with_replicas(scaled, max(1, scaled.replicas) if is_on_trial else None)


def _with_replicas(spec: NetworkSpec, replicas: int | None) -> NetworkSpec:
    return spec if replicas is None else spec.model_copy(update={"replicas": replicas})
