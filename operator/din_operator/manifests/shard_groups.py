"""The ShardGroups that carry out a network's split."""

from din.spec.resources import ExecutorSettings, InferenceNetwork, ShardGroupSpec
from din.spec.status import Split
from din_operator.kinds import GROUP, Body
from din_operator.manifests.child import child
from din_operator.names import group_name


def shard_groups(network: InferenceNetwork, split: Split) -> list[Body]:
    name = network.metadata.name
    inherited = network.spec.model_dump(include=set(ExecutorSettings.model_fields) - {"memory"})
    groups = []
    for index, stage in enumerate(split.stages):
        spec = ShardGroupSpec(
            network=name,
            layer_start=stage.layer_start,
            layer_end=stage.layer_end,
            replicas=network.spec.replicas,
            device=split.device,
            memory=stage.memory,
            preferred_nodes=stage.nodes,
            **inherited,
        )
        groups.append(child(network, GROUP, group_name(name, split.id, index), spec=spec.to_json()))
    return groups
