"""From zero replicas to a first token, with the weights on a volume. `run.sh --bench` runs this."""

import statistics
import time
from datetime import datetime

from benchmarks.faults import read_stream
from e2e.model import MODEL

TURNS = 5
TARGET_SECONDS = 15
AUTOSCALING = {"minReplicas": 0, "maxReplicas": 1, "scaleDownSeconds": 5}


def test_waking(network_named, hub, capsys):
    def wake():
        network.wait_until_asleep()
        with network.client() as client:
            began, asked_at = time.monotonic(), time.time()
            stream = read_stream(client, 0, 4)
        (status,) = network.pods("executor")[0]["status"]["containerStatuses"]
        # The kubelet rounds it down to a second.
        started = datetime.fromisoformat(status["state"]["running"]["startedAt"]).timestamp() + 0.5
        return stream.arrivals[0] - began, started - asked_at, stream.text

    hub.publish_real(MODEL)
    network = network_named("sleepy")
    with hub.claim(network.kubectl, folder=f"caches/{network.kubectl.namespace}") as claim:
        cache = {"persistentVolumeClaim": {"claimName": claim}}
        network.apply(model={"id": MODEL}, dtype="auto", stages=1, weightCache=cache, autoscaling=AUTOSCALING)
        waits, starts, texts = zip(*(wake() for _ in range(TURNS)), strict=True)
    with capsys.disabled():
        print(
            f"\nzero to first token: median {statistics.median(waits):.1f} s, at most {max(waits):.1f} s, "
            f"target under {TARGET_SECONDS} s{'' if max(waits) < TARGET_SECONDS else ' (MISSED)'}; "
            f"the container started after about {statistics.median(starts):.0f} s"
        )
    assert len(set(texts)) == 1
