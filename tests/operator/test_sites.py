"""Where pods may run when a network has sites, and what those outside a trusted one are given."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.spec.sites import Site
from din_operator.kinds import GROUP, is_terminating, name_of
from din_operator.manifests.sites import node_terms, required_nodes, site_of
from tests.operator.test_schedulers import relieved
from tests.operator.world import World, admits, node, option, secret, uids

EDGE, CLOUD = ({"name": name, "nodeSelector": {"at": name}} for name in ("edge", "cloud"))
PRIVATE = [CLOUD, EDGE | {"trusted": True}]
LABELS = st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy"))


def world_of(edge=8, **spec):
    """Each node is named after its site."""
    sizes = {"edge": edge, "cloud1": 16, "cloud2": 16}
    world = World(*(node(name, gib, labels={"at": name.rstrip("12")}) for name, gib in sizes.items()), **spec)
    world.settle()
    return world


def allowed(world, pod):
    return {name_of(each).rstrip("12") for each in world.nodes if admits(each, pod)}


def sites(world, role="decode"):
    """By stage and replica. Each pod is told the only site that it can run at."""
    pods = sorted(world.in_role(role), key=lambda pod: int(option(pod, "layers").partition("-")[0]))
    assert all(allowed(world, pod) == {option(pod, "site")} for pod in pods)
    return [option(pod, "site") for pod in pods]


def write_group(world, name, first, last, **spec):
    spec |= {"network": "chat", "layerStart": first, "layerEnd": last}
    world.put(GROUP.header | {"metadata": {"name": name}, "spec": spec})
    world.settle()
    return world.objects["ShardGroup", name]["status"]["conditions"][0]


@settings(derandomize=True, max_examples=100)
@given(st.lists(LABELS, max_size=4), LABELS)
def test_a_pod_can_run_on_exactly_the_nodes_of_its_site(selectors, labels):
    named = [Site(name=f"s{index}", node_selector=each) for index, each in enumerate(selectors)]
    for name in ["", *(site.name for site in named)]:
        pod = {"spec": {"affinity": {"nodeAffinity": required_nodes(node_terms(name, named))}}}
        assert admits(node("n", 1, labels=labels), pod) == (site_of(labels, named) == name)


def test_pods_and_their_replacements_stay_at_the_planned_sites():
    world = world_of(sites=[EDGE, CLOUD], stages=2)
    assert [stage.sites for stage in world.network.status.split.stages] == [["edge"], ["cloud"]]
    assert allowed(world, world.schedulers[0]) == {"edge"}
    world.lingers = lambda pod: True
    world.wait(60)
    world.lost = {name_of(pod): world.now for pod in world.executors}
    world.wait(3)
    world.settle()
    new = {option(pod, "site"): pod for pod in world.executors if name_of(pod) not in world.lost}
    assert (allowed(world, new["edge"]), allowed(world, new["cloud"])) == (
        set(),
        {"cloud"},
    )  # one node is lost


def test_nodes_outside_every_site_are_one_more_that_is_not_trusted():
    world = world_of(edge=2.5, sites=[EDGE | {"trusted": True}])
    assert [stage.sites for stage in world.network.status.split.stages] == [["edge"], [""], ["edge"]]
    assert [allowed(world, pod) for pod in world.executors] == [{"edge"}, {"cloud"}, {"edge"}]


def test_replicas_at_two_sites_each_keep_their_ranks_together():
    spec = {"replicas": 2, "tensorParallel": 2, "ranksPerPod": 1, "memory": "3Gi", "stages": 1}
    world = World(
        *(node(name, 7, labels={"at": name}) for name in ("edge", "cloud")), sites=[EDGE, CLOUD], **spec
    )
    world.settle()
    for lost in ("edge", "cloud"):
        world.delete(next(pod for pod in world.executors if option(pod, "site") == lost))
        world.settle()
        replicas = {
            (pod["metadata"]["labels"]["din.dev/replica"], option(pod, "site")) for pod in world.executors
        }
        assert (len(replicas), sorted(sites(world))) == (2, ["cloud", "cloud", "edge", "edge"])


def test_an_untrusted_node_gets_no_end_and_no_secret_but_the_identity():
    spec = {"stages": 3, "prefill": {}, "state": {"valkey": {}}, "tlsSecret": {"name": "tls"}}
    world = world_of(edge=16, sites=PRIVATE, autoscaling={"maxReplicas": 2}, **spec)
    world.put(secret("tls", {}, type="kubernetes.io/tls"))
    world.settle()
    assert sites(world) == sites(world, "prefill") == ["edge", "cloud", "edge"]
    world.wanted = {"org/model": {"decode": 2}}
    world.settle()
    assert sites(world) == ["edge", "edge", "cloud", "cloud", "edge", "edge"]
    assert [allowed(world, pod) for pod in world.schedulers + world.valkeys] == [{"edge"}] * 2
    for pod in world.schedulers + world.executors:
        named = {*re.findall("|".join(f'"{name_of(each)}"' for each in world.all("Secret")), json.dumps(pod))}
        assert named == {'"chat-identity"'} if "cloud" in allowed(world, pod) else '"chat-trust"' in named


def test_a_new_token_replaces_the_pods_that_had_the_old_one():
    world = world_of(sites=PRIVATE, stages=3)
    before = uids(world.all("Pod"))
    world.delete(world.objects["Secret", "chat-trust"])
    world.settle()
    assert [option(pod, "site") for pod in world.all("Pod") if uids([pod]) <= before] == ["cloud"]
    assert world.condition().reason == "Ready"


def test_a_change_of_sites_rolls_out_with_no_gap():
    world = world_of(edge=16, stages=3)
    for changed in ([EDGE, CLOUD], PRIVATE, [CLOUD]):
        before = world.executor_uids
        world.edit(sites=changed)
        world.settle()
        assert (world.condition().reason, before & world.executor_uids) == ("Ready", set())
        assert world.outages <= 1  # while one scheduler hands over to the next


@pytest.mark.parametrize("before", [[CLOUD, EDGE], [EDGE, CLOUD], [CLOUD | {"trusted": True}, PRIVATE[1]]])
@pytest.mark.parametrize("also", [{}, {"model": {"id": "org/missing"}}, {"tlsSecret": {"name": "missing"}}])
def test_a_scheduler_that_trusts_too_much_goes_though_none_can_take_over(before, also):
    world = world_of(sites=before, schedulers=2)
    old, (leader,) = world.schedulers, world.reached_by()
    world.starts, world.lingers = lambda pod: False, lambda pod: True
    world.edit(sites=PRIVATE, **also)
    world.settle()
    assert all(map(is_terminating, old))
    assert (world.reached_by(), relieved(world)) == ([], [name_of(leader)])
    assert all(allowed(world, pod) == {"edge"} for pod in world.schedulers if pod not in old)


def test_the_ends_leave_nodes_that_a_trusted_site_no_longer_selects():
    world = world_of(sites=PRIVATE, stages=3)
    world.edit(sites=[CLOUD, PRIVATE[1] | {"nodeSelector": {"at": "nowhere"}}])
    world.settle()
    assert [allowed(world, pod) for pod in world.all("Pod") if allowed(world, pod)] == [{"cloud"}]


def test_trusting_a_further_site_stops_no_scheduler():
    world = world_of(sites=[PRIVATE[1], CLOUD])
    leader, ends, world.starts = world.reached_by(), world.executor_uids, lambda pod: False
    world.edit(sites=[PRIVATE[1], CLOUD | {"trusted": True}])
    world.settle()
    assert world.reached_by() == leader
    assert ends <= world.executor_uids


@pytest.mark.parametrize(
    ("spec", "reason", "message"),
    [
        ({"edge": 2, "sites": PRIVATE}, "CannotSplit", "the trusted site edge cannot hold the model's ends"),
        ({"sites": [{"name": "cloud"}, EDGE | {"trusted": True}]}, "Refused", "no node can be at site edge"),
    ],
)
def test_sites_that_cannot_work_are_explained(spec, reason, message):
    world = world_of(**spec)
    assert (world.condition().reason, world.executors) == (reason, [])
    assert message in world.condition().message


def test_hand_written_groups_keep_the_ends_at_a_trusted_site():
    world = world_of(sites=PRIVATE, replicas=0)
    for where in ({"sites": ["edge", "cloud"]}, {"nodeSelector": {"at": "cloud"}}):
        assert "runs only at a trusted site" in write_group(world, "last", 20, 23, **where)["message"]
    assert "has no site moon" in write_group(world, "middle", 4, 19, sites=["moon"])["message"]
    assert world.executors == []
    write_group(world, "first", 0, 3)
    write_group(world, "middle", 4, 19, nodeSelector={"at": "cloud"})
    write_group(world, "last", 20, 23, sites=["edge"])
    assert (sites(world), world.condition().reason) == (["edge", "cloud", "edge"], "Ready")


def test_links_are_copied_to_the_status_only_when_they_change():
    world = world_of(sites=[EDGE, CLOUD])
    world.said = {"links": [{"sender": "a", "receiver": "b", "roundTripMs": 50, "jitterMs": 2}]}
    assert world.settle() == [("status", "InferenceNetwork")]
    assert [link.round_trip_ms for link in world.network.status.links] == [50]
    assert world.settle() == []
