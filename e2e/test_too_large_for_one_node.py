"""A user names a model that no node can hold, and says nothing of stages."""

import json
import os
import re
import subprocess
import sys

import pytest

from din.planner.profile import RUNTIME_BYTES
from din.spec.quantity import GIB, parse_memory
from e2e.kube import node_of
from e2e.model import LARGE_MODEL, folder_of
from e2e.network import manifest

pytestmark = pytest.mark.long

WEIGHTS = 3.38 * GIB  # with the embedding held again as the head


def test_it_is_split_unevenly_as_din_plan_foretold(network_named, nodes, hub, tmp_path):
    hub.publish_real(LARGE_MODEL)
    network, model = network_named("large"), {"model": {"id": LARGE_MODEL}, "dtype": "auto"}
    network.start_scheduler(nodes, **model)
    roomy, tight = sorted(nodes.names, key=nodes.free_memory, reverse=True)[:2]
    free = {roomy: int(3.8 * GIB), tight: int(2.6 * GIB)}
    assert max(free.values()) < WEIGHTS + RUNTIME_BYTES

    file = tmp_path / "large.yaml"
    local = {"model": {"path": str(folder_of(LARGE_MODEL))}}
    file.write_text(json.dumps(manifest("InferenceNetwork", "large", local)))
    with nodes.leaving_free(free):
        context = subprocess.check_output(["kubectl", "config", "current-context"], text=True).strip()
        command = [sys.executable, "-m", "din", "plan", "--context", context, "--file", file]
        foretold = subprocess.check_output(command, text=True, env=os.environ | {"COLUMNS": "200"})
        network.edit(replicas=1)
        network.wait_until_ready()
        assert network.answer().startswith("The capital of France is Paris")

    groups = {node_of(network.stage(index)): group["spec"] for index, group in enumerate(network.groups())}
    layers = {node: spec["layerEnd"] + 1 - spec["layerStart"] for node, spec in groups.items()}
    assert (layers[roomy] > layers[tight], sum(layers.values())) == (True, 24)
    for node, spec in groups.items():
        assert parse_memory(spec["memory"]) <= free[node]
        assert re.search(rf" {spec['layerStart']}-{spec['layerEnd']} +cpu .* {node}", foretold), foretold
    assert f"assumes a speed for {', '.join(sorted(free))}" in foretold
    assert all(restarts == 0 for _, restarts in network.processes())
