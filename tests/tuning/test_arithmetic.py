"""Stages that train together compute what PEFT computes in one process."""

import pytest

from din.execution.architecture import MODEL_TYPES
from din.execution.model import open_model
from din.scheduling.tuning.course import Recipe
from din.spec.choices import DType
from tests.support.tuning import (
    assert_alike,
    load_in_peft,
    random_examples,
    train_locally,
    train_with_peft,
    weights_in,
)


@pytest.mark.parametrize("kind", sorted(MODEL_TYPES))
def test_every_architecture_trains_as_in_peft(checkpoint, kind, tmp_path):
    source = open_model(str(checkpoint(kind)), dtype=DType.FLOAT32)
    examples, recipe = random_examples(2), Recipe(epochs=2, rank=2)
    wanted = train_with_peft(source, examples, recipe)
    losses, adapter = train_locally(source, 2, examples, recipe, tmp_path)
    assert losses == pytest.approx(wanted.losses, rel=1e-5)
    assert_alike(weights_in(adapter), wanted.weights, 1e-2)
    load_in_peft(checkpoint(kind), adapter)
