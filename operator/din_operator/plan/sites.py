"""Decides at which sites a ShardGroup's replicas run, and refuses those that cannot be."""

from collections.abc import Iterable

from din.planner.sites import Geography
from din.spec.resources import NetworkSpec, ShardGroup
from din_operator import names
from din_operator.manifests.sites import Station, node_terms, site_of
from din_operator.plan.conditions import Reason, Verdict


def stations_of(group: ShardGroup, network: NetworkSpec, layer_count: int) -> tuple[Station, ...] | Verdict:
    """Those that its replicas take in turn. There are none if it may run anywhere."""
    chosen, trusted = _site_names(group, network), network.trusted_sites
    known = [site.name for site in network.sites]
    if unknown := [name for name in chosen if name and name not in known]:
        return Verdict(
            Reason.REFUSED,
            f"the network has no site {unknown[0]}; its spec.sites has {', '.join(known) or 'none'}",
        )
    if not Geography(trusted=trusted).may_hold(group.spec.layers, layer_count, chosen or [""]):
        return Verdict(
            Reason.REFUSED,
            f"layers {group.spec.layers} include an end of the model, which runs only at a trusted site; "
            f"set the ShardGroup's sites to {' or '.join(sorted(trusted))}, "
            f"or leave out layers 0 and {layer_count - 1}",
        )
    return empty_site(network, chosen) or tuple(
        Station(name, node_terms(name, network.sites), name in trusted) for name in chosen
    )


def empty_site(network: NetworkSpec, chosen: Iterable[str]) -> Verdict | None:
    for name in chosen:
        if not node_terms(name, network.sites):
            return Verdict(
                Reason.REFUSED,
                f"no node can be at {f'site {name}' if name else 'the unnamed site'}, since a node is at "
                "the first site that it matches; give each of spec.sites a nodeSelector, the narrower first",
            )
    return None


def _site_names(group: ShardGroup, network: NetworkSpec) -> list[str]:
    """The network's own groups name none only if they are from before it had sites."""
    if group.spec.sites or not network.sites or names.RELEASE_LABEL in group.metadata.labels:
        return group.spec.sites
    labelled = [site for site in network.sites if site.node_selector]
    return [site_of(group.spec.node_selector, labelled) or network.scheduler_site]
