"""A running network gets prefill executors with another split, loses one, and gives them up."""

import secrets

import pytest

from e2e.kube import eventually, is_ready, name_of
from e2e.model import TINY
from e2e.traffic import repeating

pytestmark = pytest.mark.long

HANDED_OVER = 'din_copied_tokens_total{source="prefill"}'
TOKENS = 4


def test_long_prompts_are_handed_over_and_answered_as_transformers_does(tiny, checkpoints):
    import torch

    from tests.support.models import load_reference, random_prompt, tokens_of

    def ask(client, _):
        prompt = random_prompt(300, seed=secrets.token_hex())
        options = {"max_tokens": TOKENS, "temperature": 0, "extra_body": {"ignore_eos": True}}
        return prompt, tokens_of(
            client.completions.create(model="", prompt=prompt, **options).choices[0].text
        )

    def new_prefill_pod(*old):
        pods = filter(is_ready, tiny.pods("executor"))
        return next((name for name in map(name_of, pods) if name not in {*dict(others), *old}), None)

    def await_a_hand_over():
        before = tiny.metric(HANDED_OVER)
        eventually(lambda: tiny.metric(HANDED_OVER) > before)

    others = tiny.processes()
    tiny.edit(prefill={"stages": 1})
    tiny.wait_until_ready()
    victim = eventually(new_prefill_pod)
    with repeating(tiny, 1, ask) as (heard,):
        await_a_hand_over()
        first = len(heard)
        tiny.kubectl("delete", "pod", victim, "--force", "--grace-period=0")
        last = len(heard)
        eventually(lambda: new_prefill_pod(victim))
        await_a_hand_over()

    tiny.edit(prefill=None)
    eventually(lambda: tiny.processes() == others)
    # All of them would take transformers longer than the story.
    reference = load_reference(checkpoints[TINY])
    for prompt, answer in heard[:3] + heard[first : last + 3][-20:] + heard[-3:]:
        assert len(answer) == TOKENS
        logits = reference(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        # Among random prompts, some have two best tokens that only rounding tells apart.
        assert torch.allclose(logits[range(len(answer)), answer], logits.amax(dim=1), rtol=0, atol=1e-4)
