"""An executor's pod is deleted in the middle of answers. Its replacement has a new address."""

import pytest

from e2e.kube import name_of
from e2e.traffic import unharmed_traffic


@pytest.mark.parametrize(("stage", "how"), [(0, ["--wait=false"]), (1, ["--force", "--grace-period=0"])])
def test_it_alone_is_replaced_and_the_streams_go_on(tiny, stage, how):
    victim = tiny.stage(stage)
    others = tiny.processes(but=[victim])

    with unharmed_traffic(tiny):
        tiny.kubectl("delete", "pod", name_of(victim), *how)
        tiny.wait_until_replaced(victim)
        tiny.kubectl("wait", "--for=delete", f"pod/{name_of(victim)}", "--timeout=60s")

    assert tiny.processes(but=[tiny.stage(stage)]) == others
