"""The ShardGroups that carry out a network's split, and their disruption budgets."""

from din.spec.choices import Role
from din.spec.executors import ExecutorSettings
from din.spec.resources import InferenceNetwork, NetworkSpec, ShardGroup, ShardGroupSpec
from din.spec.status import Split
from din_operator.kinds import BUDGET, GROUP, Body, label, name_of
from din_operator.manifests.child import child
from din_operator.names import GROUP_LABEL, RELEASE_LABEL, group_name, release_of


def shard_groups(network: InferenceNetwork, asked: NetworkSpec, role: Role, split: Split) -> list[Body]:
    """`asked` is the network's spec as it holds for this role."""
    name = network.metadata.name
    planned = {"memory", "tensor_parallel", "ranks_per_pod"}
    inherited = asked.model_dump(include=set(ExecutorSettings.model_fields) - planned)
    labels = {RELEASE_LABEL: release_of(network.spec)}
    groups = []
    for index, stage in enumerate(split.stages):
        spec = ShardGroupSpec(
            network=name,
            layer_start=stage.layer_start,
            layer_end=stage.layer_end,
            replicas=asked.replicas_of(index),
            role=role,
            device=stage.device,
            tensor_parallel=stage.ranks,
            ranks_per_pod=stage.ranks_per_pod,
            memory=stage.memory,
            preferred_nodes=stage.nodes,
            sites=stage.sites,
            **inherited,
        )
        groups.append(child(network, GROUP, group_name(name, split.id, index), labels, spec=spec.to_json()))
    return groups


def rescaled(network: InferenceNetwork, group: Body, replicas: int) -> Body:
    labels = {RELEASE_LABEL: label(group, RELEASE_LABEL)}
    return child(network, GROUP, name_of(group), labels, spec=group["spec"] | {"replicas": replicas})


def disruption_budget(group: ShardGroup) -> Body:
    """One pod may be evicted, and the rest of its replica goes with it. The next waits until all are back."""
    spec = {
        "selector": {"matchLabels": {GROUP_LABEL: group.metadata.name}},
        "minAvailable": group.spec.replicas * group.spec.pods_per_replica - 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return child(group, BUDGET, group.metadata.name, spec=spec)
