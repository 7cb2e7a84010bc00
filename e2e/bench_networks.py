"""What 200 networks cost the operator, as they start and while idle. `run.sh --bench` runs this."""

import asyncio
import os
import re
import time
from collections import Counter

import pytest

from e2e.kube import ON_THIS_MACHINE, eventually
from e2e.network import manifest
from e2e.simulated_node import simulated_node

NETWORKS = 200
IDLE_SECONDS = 60  # four of the operator's rounds, and one sweep of its cache
READS = ("GET", "LIST", "WATCH")
# All that it may write, but for Leases, which nodes renew too.
WRITABLE = "inferencenetworks shardgroups pods services networkpolicies poddisruptionbudgets secrets"


def requests_so_far(kubectl):
    """To the API server from anyone, by whether they write."""
    counts, metrics = Counter(), kubectl("get", "--raw=/metrics")
    pattern = r'^apiserver_request_total\{.*\bresource="(\w+)".*\bverb="(\w+)".*\} (\S+)$'
    for resource, verb, count in re.findall(pattern, metrics, re.MULTILINE):
        if resource in WRITABLE.split():
            counts["reads" if verb in READS else "writes"] += int(float(count))
    return counts


def cpu_seconds_and_mib(operator):
    fields = operator("exec", "deployment/din-operator", "--", "cat", "/proc/1/stat").split()
    ticks, pages = int(fields[13]) + int(fields[14]), int(fields[23])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def measure(kubectl, operator):
    def are_all_ready():
        time.sleep(2)  # a list of them all is not free either
        statuses = kubectl("get", "din", "--no-headers")
        return statuses.count(" True ") == NETWORKS

    spec = {"model": {"id": "org/model"}, "stages": 2}
    items = [manifest("InferenceNetwork", f"n{number}", spec) for number in range(NETWORKS)]
    (cpu_at_first, mib_at_first), began = cpu_seconds_and_mib(operator), time.monotonic()
    kubectl.apply({"apiVersion": "v1", "kind": "List", "items": items}, "--server-side")
    eventually(are_all_ready, timeout=400)
    seconds = time.monotonic() - began

    time.sleep(5)  # for the passes that the last events asked for
    (cpu_when_ready, _), before = cpu_seconds_and_mib(operator), requests_so_far(kubectl)
    time.sleep(IDLE_SECONDS)
    idle, (cpu, mib) = requests_so_far(kubectl) - before, cpu_seconds_and_mib(operator)
    report = (
        f"{NETWORKS} networks of two stages: ready in {seconds:.0f} s, "
        f"for {cpu_when_ready - cpu_at_first:.0f} s of the operator's CPU; "
        f"{mib:.0f} MiB, from {mib_at_first:.0f}; "
        f"idle, {(cpu - cpu_when_ready) / IDLE_SECONDS:.1%} of a core, "
        f"{idle['reads'] / IDLE_SECONDS:.0f} reads a second and {idle['writes']} writes"
    )
    return report, idle["writes"]


@pytest.mark.skipif(not ON_THIS_MACHINE, reason="the simulated node needs e2e/cluster's bridge")
@pytest.mark.timeout(900)
def test_200_networks(kubectl, operator, nodes, capsys):
    async def run():
        async with simulated_node(kubectl):
            return await asyncio.to_thread(measure, kubectl, operator)

    with nodes.only():
        report, writes = asyncio.run(run())
    with capsys.disabled():
        print(f"\n{report}")
    assert writes == 0
