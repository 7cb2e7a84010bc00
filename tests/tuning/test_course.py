"""A course's order, its micro-batches, its checkpoints and its pace, with no model."""

import json
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from din.errors import DinError
from din.execution.tuning import breath
from din.execution.tuning.attention import SHORT_STEM, Spans, packed_attention
from din.scheduling.tuning.checkpoints import Checkpoints
from din.scheduling.tuning.course import Course, Example, Recipe
from din.scheduling.tuning.exercises import MOST_TOKENS, cut
from din.transport.din_pb2 import Exercise, Part
from din.transport.peft import tensor_name
from din.transport.steps import PIECE_BYTES
from tests.support.tuning import STEM, random_examples, weights_in

PROFILE = SimpleNamespace(layer_count=4, hidden_size=8, context=400, vocabulary=301)


@settings(max_examples=25)
@given(st.integers(1, 20), st.integers(1, 9), st.integers(1, 4))
def test_each_epoch_teaches_every_answer_once(count, batch_size, stages):
    examples = random_examples(count, longest=300)
    course, taught = Course(examples, Recipe(epochs=2, batch_size=batch_size), PROFILE), []
    for update in range(1 + course.updates // 2, 1 + course.updates):
        assert 0 < course.learning_rate(update) <= course.recipe.learning_rate
        exercises = cut(course.batch(update), stages, 0, update)
        for text, labels in exercises:
            assert sum(text.exercise.counts) == len(text.tokens) <= STEM + MOST_TOKENS
            assert labels.total == sum(len(each.rows) for _, each in exercises)
            taught += zip([text.tokens[row] for row in labels.rows], labels.tokens, strict=True)
    pairs = [(tokens[at - 1], tokens[at]) for tokens, answers in examples for each in answers for at in each]
    assert sorted(taught) == sorted(pairs)


def test_a_long_common_beginning_is_computed_once_and_other_batches_fill_the_stages():
    def batch(stem, own):
        return [Example([5] * stem + [first] * own, [range(stem + 1, stem + own)]) for first in range(6, 14)]

    [(text, _)] = cut(batch(2000, 10), 2, 0, 1)
    assert (text.exercise.has_stem, text.exercise.counts) == (True, [2000, *[9] * 8])
    assert len(cut(batch(0, 100), 3, 0, 1)) == 8


@pytest.mark.parametrize(
    ("example", "said"),
    [
        (Example([5] * 401, [range(1, 2)]), "has 401 tokens, and at most 400"),
        (Example([5, 6], []), "has no answer"),
        (Example([5, 6], [range(2)]), "has no answer"),
        (Example([5, 301], [range(1, 2)]), "has a token that the model lacks"),
    ],
)
def test_a_bad_example_is_named(example, said):
    with pytest.raises(DinError, match=f"example 3 {said}"):
        Course([*random_examples(2), example], Recipe(), PROFILE)


def test_only_a_whole_checkpoint_of_the_same_course_is_resumed(tmp_path):
    course, data = Course(random_examples(2), Recipe(), PROFILE), bytes(range(256)) * 9000
    checkpoints = Checkpoints(tmp_path, course)
    for updates in (1, 2):
        checkpoints.add(draft := checkpoints.draft(), Part(layer=0, piece=data))
        checkpoints.commit(draft, updates)
    checkpoints.add(checkpoints.draft(), Part(layer=0, piece=b"cut short"))

    resumed = Checkpoints(tmp_path, course)
    assert (resumed.updates, [path.name for path in tmp_path.iterdir()]) == (2, ["checkpoint-2"])
    pieces = [part.piece for part in resumed.pieces(0)]
    assert (b"".join(pieces), max(map(len, pieces)), pieces[-1]) == (data, PIECE_BYTES, b"")

    tomorrows = [Example([9, *tokens], answers) for tokens, answers in random_examples(2)]
    assert Checkpoints(tmp_path, Course(tomorrows, Recipe(), PROFILE)).updates == 2

    record = tmp_path / "checkpoint-2" / "course.json"
    original = record.read_text()
    record.write_text(json.dumps({"format": 2}))
    with pytest.raises(DinError, match="format 2, from a newer DIN"):
        Checkpoints(tmp_path, course)
    record.write_text(original)
    assert Checkpoints(tmp_path, Course(random_examples(3), Recipe(), PROFILE)).updates == 0


def test_a_layers_file_has_no_say_in_another_layer(tmp_path):
    checkpoints = Checkpoints(tmp_path, Course(random_examples(2), Recipe(), PROFILE))
    draft, names = (
        checkpoints.draft(),
        [tensor_name(f"model.layers.{layer}.up_proj", "A") for layer in (0, 1)],
    )
    for layer in (0, 1):
        data = safetensors.torch.save({name: torch.tensor([layer]) for name in names})
        checkpoints.add(draft, Part(layer=layer, piece=data))
    checkpoints.commit(draft, 1)
    assert weights_in(checkpoints.export("model")) == dict(zip(names, (0, 1), strict=True))


def test_a_common_beginning_is_kept_once_for_the_gradient():
    batch = [Example([5] * 300 + [first] * 4, [range(302, 304)]) for first in range(6, 38)]
    [(text, _)], kept = cut(batch, 1, 0, 1), {}
    query, key, value = (torch.zeros(1, 1, len(text.tokens), 8, requires_grad=True) for _ in range(3))

    def keep(tensor):
        if tensor.shape[-1] == 8:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        output, _ = packed_attention(None, query, key, value, None, din=Spans(text.exercise, query.device, 0))
    assert sum(kept.values()) == 4 * output.nbytes


@pytest.mark.parametrize("stem", [5, SHORT_STEM + 1])
@pytest.mark.parametrize(("window", "softcap"), [(0, None), (4, None), (9, 2.0)])
def test_an_example_attends_after_a_common_beginning_as_it_would_alone(stem, window, softcap):
    torch.manual_seed(0)
    whole = torch.randn(3, 1, 2, stem + 3 + 7, 8)

    def attend(qkv, **exercise):
        spans = Spans(Exercise(**exercise), qkv.device, window)
        return packed_attention(None, *qkv, None, din=spans, softcap=softcap)[0]

    last = [*range(stem), *range(stem + 3, stem + 3 + 7)]
    together = attend(whole, counts=[stem, 3, 7], has_stem=True)
    torch.testing.assert_close(together[:, last], attend(whole[..., last, :], counts=[stem + 7]))


@pytest.mark.parametrize("share", [1, 0.1, 0.02])
def test_training_takes_its_share_of_the_time(share, monkeypatch):
    clock, beats = SimpleNamespace(now=0.0), []

    def spend(seconds):
        clock.now += seconds + 1e-9

    monkeypatch.setattr(breath, "time", SimpleNamespace(monotonic=lambda: clock.now))
    breathe = breath.Breath(lambda: beats.append(clock.now), lambda: None)
    monkeypatch.setattr(breathe._changed, "wait", spend)
    breathe.set_share(share)
    for seconds in [0.001, 0.002, 0.097] * 30:
        spend(seconds)
        breathe()
    assert clock.now == pytest.approx(3 / share)
    assert len(beats) > clock.now / 2  # so that a long rest is not taken for a loss
    breathe.stop()
    with pytest.raises(breath.Stopped):
        breathe()
