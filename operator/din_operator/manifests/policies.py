"""The NetworkPolicies that say who may connect to a network's pods. What none admits is refused.

Gloo and NCCL have no TLS, and listen on ports that the system chooses. So whoever needs them gets every port.
"""

from din.spec.resources import InferenceNetwork, Resource, ShardGroup
from din_operator import names
from din_operator.kinds import POLICY, Body
from din_operator.manifests.child import child
from din_operator.settings import RuntimeSettings

_OPERATOR_LABELS = {"app.kubernetes.io/name": "din", names.COMPONENT_LABEL: "operator"}


def network_policies(network: InferenceNetwork, settings: RuntimeSettings, is_collective: bool) -> list[Body]:
    name = network.metadata.name
    members, executors = {names.NETWORK_LABEL: name}, names.executor_labels(name)
    schedulers = members | {names.COMPONENT_LABEL: "scheduler"}
    with_several_ranks = executors | {names.SEVERAL_RANKS_LABEL: "true"}
    operator = _pods(_OPERATOR_LABELS) | {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": settings.operator_namespace}}
    }
    to_schedulers = [
        _rule(settings.http_from, names.HTTP_PORT),
        _rule([_pods(members), operator], names.SCHEDULER_PORT),
    ]
    if settings.metrics_from:
        to_schedulers.append(_rule(settings.metrics_from, names.METRICS_PORT))
    to_executors = [_rule([_pods(members)], names.EXECUTOR_PORT)]
    if is_collective:  # a takeover or a rollout can make any two of them neighbours
        to_executors.append(_rule([_pods(executors)]))
    return [
        _policy(network, f"{name}-schedulers", schedulers, to_schedulers),
        _policy(network, f"{name}-executors", executors, to_executors),
        # The scheduler checks each rank's health, and a pod's further ranks listen where the system chooses.
        _policy(network, f"{name}-rank-health", with_several_ranks, [_rule([_pods(schedulers)])]),
    ]


def valkey_policy(network: InferenceNetwork) -> Body:
    name = network.metadata.name
    rule = _rule([_pods({names.NETWORK_LABEL: name})], names.VALKEY_PORT)
    return _policy(network, names.valkey_name(name), names.valkey_labels(name), [rule])


def cascade_policy(network: InferenceNetwork, larger: str) -> Body:
    """Policies add up, so this admits the network's schedulers whatever the chart's `httpFrom` says."""
    name, schedulers = network.metadata.name, {names.COMPONENT_LABEL: "scheduler"}
    rule = _rule([_pods(schedulers | {names.NETWORK_LABEL: name})], names.HTTP_PORT)
    return _policy(network, names.link_policy_name(name), schedulers | {names.NETWORK_LABEL: larger}, [rule])


def ranks_policy(group: ShardGroup) -> Body:
    """For ranks that span pods. A pod can always reach itself."""
    ranks = {names.GROUP_LABEL: group.metadata.name}
    name = names.rendezvous_name(group.spec.network, group.metadata.name)
    return _policy(group, name, ranks, [_rule([_pods(ranks)])])


def _policy(owner: Resource, name: str, labels: dict[str, str], rules: list[Body]) -> Body:
    return child(owner, POLICY, name, spec=_pods(labels) | {"policyTypes": ["Ingress"], "ingress": rules})


def _rule(peers: list[Body], port: int | None = None) -> Body:
    """No peers means anyone, and no port any."""
    return {"from": peers, "ports": [{"protocol": "TCP"} | ({"port": port} if port else {})]}


def _pods(labels: dict[str, str]) -> Body:
    return {"podSelector": {"matchLabels": labels}}
