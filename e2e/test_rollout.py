"""A user updates a network under load, in a cluster that has room for the old and the new."""

import os
from itertools import groupby

import pytest

from e2e.kube import eventually
from e2e.model import OTHER_TINY, TINY, TINY_LAYERS
from e2e.traffic import texts, traffic, unharmed_traffic

pytestmark = pytest.mark.long


def test_bad_updates_leave_it_serving_and_restart_nothing(tiny):
    before = tiny.processes()
    with unharmed_traffic(tiny):
        tiny.edit(model={"id": "nobody/no-such-model"})
        assert "nobody/no-such-model" in tiny.condition("ModelUnavailable")
        assert TINY in tiny.condition("Serving", type="Serving")

        tiny.edit(model={"id": TINY}, stages=TINY_LAYERS + 1)
        assert "5 stages were asked for, but the model has only 4 layers" in tiny.condition("CannotSplit")

        tiny.edit(stages=2, image="localhost/din-cpu:absent")
        assert "localhost/din-cpu:absent" in tiny.condition("ImageUnavailable")

        tiny.edit(image=None)
        tiny.wait_until_ready()
    assert tiny.processes() == before


def test_a_new_image_and_fewer_stages_fail_no_request_and_then_another_model_mixes_with_none(network_named):
    network = network_named("rolling")
    network.apply(stages=2)
    network.wait_until_ready()

    old_pods = network.pods("executor") + network.pods("scheduler")
    with unharmed_traffic(network):
        # That image is also the chart's, so it takes a threshold to replace the scheduler.
        network.edit(stages=1, image=os.environ["E2E_RUNTIME_IMAGE"], recovery={"waitSeconds": 150})
        network.wait_until_replaced(*old_pods)
        eventually(lambda: len(network.kubectl.items("pods")) == 2)
    assert [(group["spec"]["layerStart"], group["spec"]["layerEnd"]) for group in network.groups()] == [
        (0, 3)
    ]

    first = texts(network)
    with traffic(network) as heard:
        eventually(lambda: all(heard))
        network.edit(model={"id": OTHER_TINY})
        network.wait_until_ready()
        eventually(lambda: len(network.kubectl.items("pods,services,leases")) == 5)
        eventually(lambda: all(each[-1] != each[0] for each in heard))
    second = texts(network)
    assert first != second
    assert [[text for text, _ in groupby(each)] for each in heard] == list(
        map(list, zip(first, second, strict=True))
    )
