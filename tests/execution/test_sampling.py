import random
from collections import Counter

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from din.execution.sampling import sample, sample_with_torch
from din.transport.din_pb2 import Draw
from din.transport.steps import INVALID_TOKEN

DRAWS = 20_000


def draw(temperature=1.0, top_p=1.0, **others):
    return Draw(temperature=temperature, top_p=top_p, **others)


def some_logits(*shape):
    return 2 * torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [
        (1, 0, 1, 0),
        (0.5, 0, 1, 0),
        (2, 5, 1, 0),
        (1, 0, 0.7, 0),
        (1.5, 8, 0.8, 0),
        (1, 0, 1, 0.1),
        (1, 999, 1, 0),
    ],
)
@pytest.mark.parametrize("varying", ["seed", "position"])
def test_draws_have_the_distribution_that_transformers_gives(temperature, top_k, top_p, min_p, varying):
    logits = some_logits(1, 30)
    scores = logits / temperature
    for warper in (TopKLogitsWarper(top_k or 30), TopPLogitsWarper(top_p), MinPLogitsWarper(min_p)):
        scores = warper(None, scores)
    wanted = scores.softmax(-1)[0] * DRAWS

    seeds, positions = (range(DRAWS), [7] * DRAWS) if varying == "seed" else ([7] * DRAWS, range(DRAWS))
    draws = [draw(temperature, top_p, top_k=top_k, min_p=min_p, seed=seed) for seed in seeds]
    counts = Counter(sample(logits.expand(DRAWS, -1).contiguous(), draws, positions))
    seen = torch.tensor([counts[token] for token in range(30)])
    assert seen[wanted == 0].sum() == 0
    assert ((seen - wanted).abs() <= 4.5 * wanted.sqrt() + 2).all()


def test_a_draw_does_not_depend_on_its_neighbours_or_on_the_last_bits():
    logits = some_logits(60, 50_000)
    draws = [draw(row % 3 / 2, 0.5 + row % 2 / 2, top_k=row % 5 * 10, seed=row) for row in range(60)]
    together = sample(logits, draws, range(60))
    assert together == [sample(logits[row : row + 1], [draws[row]], [row])[0] for row in range(60)]
    assert together == sample(logits * (1 + 1e-6 * some_logits(50_000)), draws, range(60))


@pytest.mark.parametrize("vocabulary", [1, 5, 129, 5000])
def test_a_cpu_draws_what_a_gpu_would(vocabulary):
    rng, logits = random.Random(vocabulary), some_logits(200, vocabulary).bfloat16().float()  # with ties
    logits[0, 0], logits[1, 0] = torch.nan, -torch.inf
    choices = {
        "temperature": [0, 0.3, 1, 9],
        "top_p": [0, 0.5, 1],
        "top_k": [0, 0, 1, 40],
        "min_p": [0, 0, 0.1],
    }
    draws = [
        Draw(seed=row, **{name: rng.choice(each) for name, each in choices.items()}) for row in range(200)
    ]
    assert sample(logits, draws, range(200)) == sample_with_torch(logits, draws, range(200))


@pytest.mark.parametrize(
    "narrow", [draw(0), draw(1e-30), draw(1e-4), draw(top_p=0), draw(top_k=1), draw(min_p=1)]
)
def test_the_narrowest_settings_are_greedy(narrow):
    logits = some_logits(20, 100)
    assert sample(logits, [narrow] * 20, range(20)) == logits.argmax(-1).tolist()


def test_logits_that_are_not_finite_spoil_only_their_own_row():
    logits = some_logits(4, 100)
    logits[0, 50], logits[1, 3], logits[2, 9] = torch.nan, torch.inf, -torch.inf
    tokens = sample(logits, [draw(top_p=0.5)] * 4, range(4))
    assert [token == INVALID_TOKEN for token in tokens] == [True, True, False, False]
