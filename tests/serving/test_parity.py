"""Through HTTP and gRPC, a split model gives the tokens that transformers gives."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from din.spec.choices import DType
from tests.support.models import ARCHITECTURES, SMOLLM, greedy, load_reference, random_prompt
from tests.support.network import Network

# Shorter and longer than a page, a sliding window and a prefill chunk.
MIXED = [(1, 40), (7, 12), (32, 33), (63, 5), (150, 20), (290, 9)]


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_greedy_output_equals_transformers(checkpoint, expected, kind, stages):
    requests = [(random_prompt(length), count) for length, count in MIXED]
    wanted = [expected(prompt, count, kind) for prompt, count in requests]
    with Network(checkpoint(kind), stages) as network, ThreadPoolExecutor(len(requests)) as clients:
        assert [network.generate(*request) for request in requests] == wanted
        assert list(clients.map(lambda request: network.generate(*request), requests)) == wanted
        assert network.pages_used() == 0


def test_a_seed_gives_the_same_text_alone_in_a_batch_and_on_any_split(checkpoint):
    def sample(network, seed):
        return network.generate(
            random_prompt(20), 40, temperature=1, top_p=0.9, seed=seed, extra={"top_k": 50}
        )

    with Network(checkpoint(), 1) as network:
        alone = [sample(network, seed) for seed in range(-1, 5)]
        unseeded = [sample(network, None), sample(network, None)]
    with Network(checkpoint(), 3) as network, ThreadPoolExecutor(6) as clients:
        assert list(clients.map(lambda seed: sample(network, seed), range(-1, 5))) == alone
    assert len({tuple(tokens) for tokens in alone + unseeded}) == 8


def test_smollm_chats_as_it_does_in_transformers():
    from transformers import AutoTokenizer

    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with Network(SMOLLM, 2, DType.FLOAT32) as network:
        reply = network.client.chat.completions.create(
            model=SMOLLM, messages=messages, temperature=0, max_tokens=24
        )
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    tokens = greedy(load_reference(SMOLLM), prompt, reply.usage.completion_tokens)
    assert reply.usage.prompt_tokens == len(prompt)
    assert reply.choices[0].message.content == tokenizer.decode(tokens, skip_special_tokens=True)
    assert "Paris" in reply.choices[0].message.content
