"""The prefix cache, speculation and int8, through HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from din.spec.choices import DType, Quantization
from din.spec.layers import LayerRange
from tests.support.models import SMOLLM, random_prompt, tokens_of
from tests.support.network import Gate, Network


def cached_and_tokens(network, prompt, count):
    reply = network.complete(prompt, count)
    return reply.usage.prompt_tokens_details.cached_tokens, tokens_of(reply.choices[0].text)


@pytest.mark.parametrize(("kind", "ranks"), [("llama", 1), ("mistral", 1), ("gpt2", 2)])
def test_a_repeated_prefix_is_not_computed_again(checkpoint, expected, kind, ranks):
    prompt = random_prompt(96)
    answer = expected(prompt, 40, kind)
    with Network(checkpoint(kind), 2, ranks=ranks) as network:
        assert cached_and_tokens(network, prompt, 40) == (0, answer)
        assert cached_and_tokens(network, prompt, 40) == (64, answer)
        assert cached_and_tokens(network, prompt + answer[:35], 5) == (128, answer[35:])
        other = [*prompt[:40], *random_prompt(30)]
        assert cached_and_tokens(network, other, 5) == (32, expected(other, 5, kind))
        assert (network.metrics()["din_tokens_total", "cached"], network.pages_used()) == (224, 0)


def test_the_prefix_cache_can_be_turned_off(checkpoint):
    with Network(checkpoint(), 1, prefixCacheTokens=0) as network:
        assert [cached_and_tokens(network, random_prompt(96), 1)[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.3, "seed": 1, "extra": {"top_k": 2}}])
def test_speculation_changes_no_token_even_through_a_failover(checkpoint, sampling):
    prompts = [random_prompt(length) * 3 for length in (3, 11, 40)]
    with Network(checkpoint(), 1) as network:
        # With its own answer in the prompt, a random model's next one repeats parts of it.
        prompts = [prompt + network.generate(prompt, 150) + prompt for prompt in prompts]
        wanted = [network.generate(prompt, 100, **sampling) for prompt in prompts]
    with Network(checkpoint(), 2, speculation="ngram") as network, ThreadPoolExecutor(3) as clients:
        gate = Gate(network.executors["stage1"], steps=30)
        answers = [clients.submit(network.generate, prompt, 100, **sampling) for prompt in prompts]
        gate.wait()
        network.executors["stage1"].stop()
        gate.open()
        network.add("spare", 2, 3)
        assert [answer.result() for answer in answers] == wanted
        metrics = network.metrics()
        assert 0 < metrics["din_right_guesses_total"] < metrics["din_guesses_total"]


def test_int8_takes_half_the_memory_and_answers_rightly():
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with Network(SMOLLM, 2, DType.AUTO, quantization=Quantization.INT8, speculation="ngram") as network:
        reply = network.client.chat.completions.create(
            model=SMOLLM, messages=messages, temperature=0, max_tokens=12
        )
    assert "Paris" in reply.choices[0].message.content
    whole, parameters = LayerRange(0, 29), 134_515_008 + 49152 * 576  # the head is a second copy
    assert parameters < network.model.profile.weight_bytes(whole) < 1.02 * parameters
