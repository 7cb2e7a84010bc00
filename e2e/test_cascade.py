"""A user applies the example of a cascade, and the operator links it to a network that runs already."""

import pytest
import yaml

from e2e.kube import ROOT
from e2e.model import OTHER_TINY, TINY
from e2e.network import QUESTION, Network

pytestmark = pytest.mark.long


@pytest.fixture
def small(tiny):
    example = yaml.safe_load((ROOT / "examples/cascade.yaml").read_bytes())
    example["spec"] |= {"model": {"id": OTHER_TINY}, "dtype": "float32"}
    example["spec"]["cascade"]["network"] = tiny.name
    kubectl, name = tiny.kubectl, example["metadata"]["name"]
    kubectl.apply(example)
    yield Network(kubectl, name, tiny.relay)
    # The namespace is shared, and a scheduler would linger in it.
    kubectl("delete", f"din/{name}")
    kubectl("delete", "shardgroups,pods", f"--selector=din.dev/network={name}", "--now", "--ignore-not-found")


def test_what_the_small_model_doubts_is_answered_by_the_large_network(tiny, small):
    before = tiny.processes()
    small.wait_until_ready()
    with small.client() as client:  # a random model is sure of nothing
        reply = client.chat.completions.create(
            model=small.name, messages=QUESTION, temperature=0, max_tokens=16
        )
    assert (reply.cascade["outcome"], reply.model) == ("passed", TINY), reply.cascade
    assert reply.choices[0].message.content == tiny.answer()
    assert tiny.processes() == before
    assert tiny.kubectl.get(f"networkpolicy/{small.name}-cascade")["spec"]["ingress"]
