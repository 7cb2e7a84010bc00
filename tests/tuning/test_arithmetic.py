"""Stages that train together compute what PEFT computes in one process."""

import errno
from itertools import count

import pytest

from din import machine
from din.errors import DinError
from din.execution.model import open_model
from din.execution.tuning import attention, frozen, room
from din.execution.tuning.layer_state import LayerState
from din.execution.tuning.trainer import Trainer
from din.scheduling.tuning import teacher
from din.scheduling.tuning.checkpoints import Checkpoints
from din.scheduling.tuning.course import Recipe
from din.spec.choices import DType
from tests.support.models import VOCABULARY, load_reference, save_checkpoint
from tests.support.tuning import (
    assert_alike,
    load_in_peft,
    random_examples,
    train_locally,
    train_with_peft,
    weights_in,
)


# Each is unlike the others in some way. tests/gpu has every architecture.
@pytest.mark.parametrize("kind", ["gpt2", "gemma2", "gemma3_text", "phi3", "mixtral", "glm4_moe"])
def test_an_architecture_trains_as_in_peft_and_loads_there(checkpoint, kind, tmp_path):
    source = open_model(str(checkpoint(kind)), dtype=DType.FLOAT32)
    examples, recipe = random_examples(2), Recipe(epochs=2, rank=2)
    wanted = train_with_peft(source, examples, recipe)
    losses, adapter = train_locally(source, 2, examples, recipe, tmp_path)
    assert losses == pytest.approx(wanted.losses, rel=1e-5)
    loaded = load_in_peft(checkpoint(kind), adapter).named_parameters()
    found = {name.replace(".default", ""): each for name, each in loaded if "lora_" in name}
    assert_alike(found, wanted.weights, 1e-2)


@pytest.fixture(scope="module")
def course(checkpoint, tmp_path_factory, _compiled_kernels):
    """On weights in bfloat16, which are widened as they are read."""
    folder = tmp_path_factory.mktemp("narrow")
    save_checkpoint(load_reference(checkpoint()).bfloat16(), folder)
    given = open_model(str(folder)), random_examples(7), Recipe(epochs=2, batch_size=4, rank=4, seed=3)
    return *given, train_with_peft(*given)


@pytest.mark.parametrize(("stages", "is_cramped"), [(1, False), (2, True), (3, False)])
def test_gradients_equal_pefts_in_any_split(course, stages, is_cramped, tmp_path, monkeypatch):
    source, examples, recipe, wanted = course
    gradients, scales, adjust = [{} for _ in wanted.losses], [], LayerState.adjust

    def inspect(state, adjustment, update):
        for within, factors in state.factors.items():
            [name] = (name for name in state._saved if name.endswith(f"{within}.lora_A.weight"))
            gradients[update - 1][name] = factors.a_gradient.clone()
            gradients[update - 1][name.replace("lora_A", "lora_B")] = factors.b_gradient.clone()
        scales.append(adjustment.gradient_scale)
        adjust(state, adjustment, update)

    monkeypatch.setattr(LayerState, "adjust", inspect)
    if is_cramped:  # layers are computed again, the head in chunks, and each product in slabs
        monkeypatch.setattr(attention, "SHORT_STEM", 0)
        monkeypatch.setattr(room, "GRAPHS_SHARE", 0)
        monkeypatch.setattr(room, "LOGITS_BYTES", 4 * 7 * VOCABULARY)
        monkeypatch.setattr(frozen, "SLAB_VALUES", 1500)
    losses, adapter = train_locally(source, stages, examples, recipe, tmp_path)
    assert losses == pytest.approx(wanted.losses, rel=1e-5)
    assert min(scales) < 1  # or clipping would go untested
    for found, expected in zip(gradients, wanted.gradients, strict=True):
        assert_alike(found, expected)
    assert_alike(weights_in(adapter), wanted.weights)


def test_a_loss_that_is_not_finite_ends_the_course(course, tmp_path):
    source, examples, *_ = course
    with pytest.raises(DinError, match=r"not finite at update 2; try a lower learning rate"):
        train_locally(source, 2, examples, Recipe(learning_rate=1e30), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("spare", "said"), [(0, "choose a lower rank"), (2**20, "shorten the examples")])
def test_it_takes_no_memory_that_is_not_free(course, spare, said, tmp_path, monkeypatch):
    source, examples, recipe, _ = course
    monkeypatch.setattr(machine, "spare_memory", lambda: source.profile.working_bytes + spare)
    with pytest.raises(DinError, match=f"layers 0-3 cannot be trained: .* free beside serving; {said}"):
        train_locally(source, 1, examples, recipe, tmp_path)


@pytest.mark.parametrize(
    ("owner", "method", "fault", "lasts"),
    [
        (Trainer, "gradient_squares", DinError("no memory"), False),
        (Checkpoints, "commit", OSError(errno.EIO, "no disk"), False),
        (Trainer, "gradient_squares", DinError("no memory"), True),
    ],
)
def test_after_a_checkpoint_only_a_lasting_fault_ends_a_course(
    course, owner, method, fault, lasts, tmp_path, monkeypatch
):
    source, examples, recipe, wanted = course
    calls, original = count(), getattr(owner, method)

    def faulty(*args):
        if next(calls) in {1, 2, 3}:
            raise fault
        return original(*args)

    monkeypatch.setattr(owner, method, faulty)
    settings = {"CHECKPOINT_SECONDS": 0, "CHECKPOINT_SHARE": float("inf"), "PAUSE_SECONDS": 0}
    for name, value in (settings | {"FRUITLESS_SITTINGS": 2}).items():
        monkeypatch.setattr(teacher, name, value)
    if lasts:
        monkeypatch.setattr(teacher, "PATIENCE_SECONDS", 0)
        with pytest.raises(DinError, match=r"keeps being interrupted.* no memory"):
            train_locally(source, 1, examples, recipe, tmp_path)
    assert_alike(weights_in(train_locally(source, 1, examples, recipe, tmp_path)[1]), wanted.weights)
