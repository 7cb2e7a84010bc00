"""Stages that train on a GPU against PEFT on the CPU."""

import pytest

from din.execution.architecture import MODEL_TYPES
from din.execution.model import open_model
from din.execution.tuning.room import Room
from din.scheduling.tuning.course import Recipe
from din.spec.choices import DType
from tests.support.gpu import DEVICE, needs_gpu
from tests.support.tuning import assert_alike, random_examples, train_locally, train_with_peft, weights_in

pytest.importorskip("peft")
pytestmark = needs_gpu

EXAMPLES, RECIPE = random_examples(4), Recipe(epochs=3, rank=4)


@pytest.mark.parametrize("kind", sorted(MODEL_TYPES))
def test_float32_equals_peft(checkpoint, kind, tmp_path):
    source = open_model(str(checkpoint(kind)), dtype=DType.FLOAT32)
    wanted = train_with_peft(source, EXAMPLES, RECIPE)
    losses, adapter = train_locally(source, 2, EXAMPLES, RECIPE, tmp_path, DEVICE)
    assert losses == pytest.approx(wanted.losses, rel=1e-4)
    assert_alike(weights_in(adapter), wanted.weights, 3e-2)


@pytest.mark.parametrize("is_cramped", [False, True])
def test_bfloat16_is_close_with_or_without_room(checkpoint, is_cramped, tmp_path, monkeypatch):
    if is_cramped:
        monkeypatch.setattr(Room, "can_keep", lambda *_: False)
        monkeypatch.setattr(Room, "can_keep_graphs", lambda *_: False)
    source = open_model(str(checkpoint()), dtype=DType.BFLOAT16)
    losses, _ = train_locally(source, 2, EXAMPLES, RECIPE, tmp_path, DEVICE)
    assert losses == pytest.approx(train_with_peft(source, EXAMPLES, RECIPE).losses, rel=2e-2)
