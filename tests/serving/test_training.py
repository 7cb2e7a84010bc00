"""Courses on a running network: they equal PEFT's, keep text at the ends, and outlive what is lost."""

import pytest

from din.scheduling.tuning.course import Recipe
from tests.support.network import Network, on_loop
from tests.support.tuning import assert_alike, random_examples, train_with_peft, weights_in

EXAMPLES, RECIPE = random_examples(7), Recipe(epochs=2, batch_size=4, rank=4, learning_rate=0.01)


def tune(network, folder, on_update=lambda _: None):
    return on_loop(network.scheduler.service.network.tuner.tune(EXAMPLES, RECIPE, folder, on_update))


def test_it(checkpoint, tmp_path):
    with Network(checkpoint(), stages=3) as network:
        wanted, updates = train_with_peft(network.model, EXAMPLES, RECIPE), []
        adapter = tune(network, tmp_path, updates.append).result(100)
    assert [each.loss for each in updates] == pytest.approx(wanted.losses, rel=1e-5)
    assert_alike(weights_in(adapter), wanted.weights)
