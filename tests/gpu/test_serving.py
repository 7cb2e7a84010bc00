"""`din serve` on one card, through the openai client."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import faults
from din.bench.processes import Din
from tests.support.gpu import needs_gpu
from tests.support.models import random_prompt, tokens_of

pytestmark = needs_gpu
TOKENS = 200


def serve(folder, *options):
    return Din(
        "serve", folder, "--device=cuda", "--dtype=float32", "--stages=2", "--port=0", "--memory=2Gi",
        *options,
    )  # fmt: skip


def stream(server, prompt):
    chunks = faults.connect(server).completions.create(
        model="",
        prompt=prompt,
        max_tokens=TOKENS,
        temperature=0,
        stream=True,
        extra_body={"ignore_eos": True},
    )
    for chunk in chunks:
        yield from tokens_of(chunk.choices[0].text)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("llama", ["--speculate=ngram"]), ("qwen3_moe", []), ("llama", ["--prefill-replicas=1"])],
)
def test_a_mixed_batch_equals_transformers(checkpoint, expected, kind, options):
    prompts = [random_prompt(length) for length in (1, 30, 150, 150)]
    with serve(checkpoint(kind), *options) as server, ThreadPoolExecutor(len(prompts)) as pool:
        server.await_serving()
        answers = list(pool.map(lambda prompt: list(stream(server, prompt)), prompts))
    assert answers == [expected(prompt, TOKENS, kind) for prompt in prompts]


def test_a_stream_outlives_either_stage(checkpoint, expected):
    with serve(checkpoint()) as server:
        server.await_serving()
        for stage in range(2):
            prompt, victim = random_prompt(40, stage), list(faults.executors(server).values())[stage]
            tokens = stream(server, prompt)
            first = next(tokens)
            victim.kill()
            assert [first, *tokens] == expected(prompt, TOKENS)
