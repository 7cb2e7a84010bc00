"""Two stages on one device against transformers. Without a GPU, a few small cases are interpreted."""

from unittest.mock import patch

import pytest
import torch

from benchmarks.runners import Runners
from din.execution import drawing
from din.execution.architecture import MODEL_TYPES
from din.execution.drawing import draw_tokens
from din.execution.model import open_model
from din.execution.parcels import unwrap
from din.execution.sampling import sample
from din.execution.stage import Stage
from din.scheduling.steering import Penalties, Steering
from din.spec.choices import DType
from din.transport.din_pb2 import Draw, Step
from din.transport.steps import MAX_STEP_SEQUENCES, Parcel, pages_for
from tests.support.gpu import DEVICE, ON_GPU, cuda_arithmetic, needs_gpu, needs_triton, record_on_cpu
from tests.support.models import ARCHITECTURES, load_reference, make_checkpoint, random_prompt
from tests.support.stages import all_logits, load_stage

cuda = pytest.importorskip("din.execution.kernels.cuda")
graphs = pytest.importorskip("din.execution.graphs")
pytestmark = needs_triton

# The interpreter's time goes by layers and heads.
SMALL = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 4}
SMALL_GEMMA = SMALL | {"layer_types": ["sliding_attention", "full_attention"]}


@pytest.fixture(autouse=True)
def _graphs_without_a_gpu(monkeypatch):
    if not ON_GPU:
        monkeypatch.setattr(graphs, "record", record_on_cpu)
        monkeypatch.setattr(graphs, "SIZES", (1, 4))
        monkeypatch.setattr(cuda, "WANTED_PROGRAMS", 2)


def two_stages(folder, dtype=DType.FLOAT32, pages=64):
    return Runners(open_model(str(folder), None, dtype), cuda_arithmetic(getattr(torch, dtype)), 2, pages)


def drawn_logits(folder, runners, steps):
    """The logits that the last stage drew from, and transformers'. A step says who gets how many tokens."""
    texts, places = {}, []
    with patch.object(drawing, "sample", wraps=sample) as sampling:
        for index, counts in enumerate(steps):
            tokens = {number: random_prompt(count, f"{index}/{number}") for number, count in counts.items()}
            for number, [token] in runners.advance(tokens).items():
                texts.setdefault(number, []).extend(tokens[number])
                places.append((number, len(texts[number]) - 1, token))
    logits = torch.cat([call.args[0] for call in sampling.call_args_list]).float().cpu()
    assert torch.equal(logits[range(len(places)), [token for *_, token in places]], logits.amax(dim=1))
    reference = load_reference(folder)
    with torch.no_grad():
        wanted = {number: reference(torch.tensor([text])).logits[0] for number, text in texts.items()}
    return logits, torch.stack([wanted[number][position] for number, position, _ in places])


def assert_same(logits, wanted):
    torch.testing.assert_close(logits, wanted, atol=1e-3, rtol=0)


def test_decoding_in_graphs_between_other_steps(tmp_path):
    folder = make_checkpoint(tmp_path, "gemma3_text", **SMALL_GEMMA)
    runners = two_stages(folder)
    # The second step has a guess. The first sequence crosses into a new page. Padding
    # that kept its old place would spoil the fourth.
    steps = [{0: 31, 1: 2}, {0: 1, 2: 2}, dict.fromkeys(range(4), 1), {2: 1, 0: 1}, {3: 1}]
    with patch.object(Stage, "run", autospec=True, side_effect=Stage.run) as without_graph:
        assert_same(*drawn_logits(folder, runners, steps))
    assert [call.args[2].size for call in without_graph.call_args_list] == [33, 33]


def test_logits_of_layers_that_are_not_fused(tmp_path):
    folder, prompt = make_checkpoint(tmp_path, "gemma2", **SMALL_GEMMA), random_prompt(7)
    stage = load_stage(open_model(str(folder), None, DType.FLOAT32), None, cuda_arithmetic(torch.float32))
    with torch.no_grad():
        wanted = load_reference(folder)(torch.tensor([prompt])).logits[0]
    assert_same(all_logits([stage], prompt, chunk=6), wanted)


def test_what_was_passed_on_outlasts_later_steps_and_can_be_replayed(tmp_path):
    runners = two_stages(make_checkpoint(tmp_path, "llama", **SMALL))
    first, parcel = runners.each[0], runners.next_step({0: [7], 1: [8]})
    again = Step(replay=True)
    again.MergeFrom(parcel.step)
    sent = first.step(parcel)
    payload, tensor = bytes(sent.payload), unwrap(sent).clone()
    assert bytes(first.step(runners.next_step({0: [9], 1: [10]})).payload) != payload
    assert bytes(sent.payload) == payload
    assert torch.equal(unwrap(sent), tensor)
    assert bytes(first.step(Parcel(again, memoryview(b""))).payload) == payload


def test_graphs_take_their_memory_from_the_cache_and_leave_room_for_a_prompt(checkpoint):
    model = open_model(str(checkpoint()), None, DType.FLOAT32)
    stage = load_stage(model, None, cuda_arithmetic(torch.float32))
    least = pages_for(model.profile.min_kv_tokens)
    assert graphs.pages_beside_graphs(stage, least) == least
    page = sum(stage.allocate_cache(1).nbytes for _ in stage.layers.indices)
    logits = graphs.SIZES[-1] * model.profile.vocabulary * 4
    assert 2 * logits < (1000 - graphs.pages_beside_graphs(stage, 1000)) * page < 200 * page


@needs_gpu
@pytest.mark.parametrize("kind", sorted(MODEL_TYPES))
def test_every_architecture_in_bfloat16(checkpoint, kind):
    steps = [{0: 70, 1: 9}, {0: 1, 1: 1, 2: 30}, *[dict.fromkeys(range(3), 1)] * 30, *[{0: 1}] * 5]
    logits, wanted = drawn_logits(checkpoint(kind), two_stages(checkpoint(kind), DType.BFLOAT16), steps)
    assert (logits - wanted).abs().median() < 0.05 * wanted.std()


@needs_gpu
@pytest.mark.parametrize("kind", [*ARCHITECTURES, "gemma2"])
def test_float32_in_graphs_of_many_sizes(checkpoint, kind):
    folder, prompt = checkpoint(kind), random_prompt(297)
    runners = two_stages(folder, pages=1024)
    with torch.no_grad():
        wanted = load_reference(folder)(torch.tensor([prompt])).logits[0]
    assert_same(all_logits([each.stage for each in runners.each], prompt), wanted)
    decoding = [dict.fromkeys(range(size), 1) for size in (MAX_STEP_SEQUENCES, 1, 100, 3, 17, 2, 50)]
    assert_same(*drawn_logits(folder, runners, [{0: 200, 1: 31}, *decoding]))


@needs_gpu
def test_a_seed_draws_the_same_tokens_as_on_a_cpu():
    logits = 3 * torch.randn(16, 5000, generator=torch.manual_seed(0))
    draws = [Draw(temperature=n % 4 / 2, top_p=0.9, top_k=n % 3 * 20, seed=n) for n in range(16)]
    assert sample(logits.to(DEVICE), draws, range(16)) == sample(logits, draws, range(16))


def test_steering_and_scores_equal_the_cpus():
    logits, draws = (
        torch.randn(4, 301, generator=torch.Generator().manual_seed(0)),
        [Draw() for _ in range(4)],
    )
    Steering(range(200), {7: 0.5}, Penalties(repetition=9)).write(draws[1].steering, [])
    draws[2].steering.allowed = b"\x11" * 40
    draws[2].alternatives = draws[3].alternatives = draws[3].given = 3
    (tokens, scores), (right_tokens, right_scores) = (
        draw_tokens(each, draws, range(4)) for each in (logits.to(DEVICE, copy=True), logits)
    )
    assert (tokens, [each.top_tokens for each in scores]) == (
        right_tokens,
        [each.top_tokens for each in right_scores],
    )
    assert [each.logprob for each in scores] == pytest.approx(
        [each.logprob for each in right_scores], abs=1e-4
    )
