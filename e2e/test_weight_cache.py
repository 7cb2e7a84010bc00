"""An executor keeps its weights on a volume, which at first only root may write to."""

import pytest

from e2e.kube import eventually, is_ready, name_of
from e2e.network import manifest

pytestmark = pytest.mark.long


def test_its_replacement_downloads_no_weight(tiny, hub):
    def ready_pods():
        return set(map(name_of, filter(is_ready, kubectl.items("pods", "din.dev/shard-group=cached"))))

    kubectl = tiny.kubectl
    with hub.claim(kubectl, folder=f"caches/{kubectl.namespace}") as claim:
        cache = {"persistentVolumeClaim": {"claimName": claim}}
        spec = {"network": tiny.name, "layerStart": 2, "layerEnd": 3, "weightCache": cache}
        kubectl.apply(manifest("ShardGroup", "cached", spec))
        try:
            (first,) = eventually(ready_pods)
            with hub.holding_downloads():
                kubectl("delete", "pod", first, "--now")
                assert eventually(ready_pods) != {first}
        finally:
            kubectl("delete", "shardgroup/cached", "--cascade=foreground")
