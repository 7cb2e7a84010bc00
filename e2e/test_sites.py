"""One node is the edge and the others are the cloud. Both examples with sites are applied."""

import pytest
import yaml

from e2e.kube import ROOT, eventually, node_of
from e2e.model import TINY

pytestmark = pytest.mark.long

LABEL = "node-restriction.kubernetes.io/site"


@pytest.fixture
def site_of(nodes):
    sites = dict.fromkeys(nodes.names, "cloud") | {nodes.safe: "edge"}
    for node, site in sites.items():
        nodes.kubectl("label", "node", node, f"{LABEL}={site}", "--overwrite")
    yield lambda pod: sites[node_of(pod)]
    nodes.kubectl("label", "node", *sites, f"{LABEL}-")


def test_the_layers_are_where_the_examples_say_and_the_text_is_the_same(kubectl, network_named, site_of):
    examples = {"sites": ["edge", "cloud"], "private-ends": ["edge", "cloud", "edge"]}
    networks = []
    for example in examples:
        body = yaml.safe_load((ROOT / f"examples/{example}.yaml").read_bytes())
        kubectl.apply(body | {"spec": body["spec"] | {"model": {"id": TINY}, "dtype": "float32"}})
        networks.append(network_named(body["metadata"]["name"]))

    def status(network):
        return kubectl.get(network.target)["status"]

    for network, sites in zip(networks, examples.values(), strict=True):
        network.wait_until_ready()
        assert [stage["sites"] for stage in status(network)["split"]["stages"]] == [[each] for each in sites]
        pods = [network.leader(), *map(network.stage, range(len(sites)))]
        assert list(map(site_of, pods)) == ["edge", *sites]
    assert networks[0].answer() == networks[1].answer() != ""

    def has_measured_the_crossing(network):
        links = status(network).get("links", [])
        return ("edge", "cloud") in {(link["senderSite"], link["receiverSite"]) for link in links}

    eventually(lambda: all(map(has_measured_the_crossing, networks)))
