"""Trained models lose less than 1% of their perplexity at the default dtype, and less than 2% in int8."""

import pydoc_data.topics

import pytest
import torch
from transformers import AutoTokenizer

from din.execution.model import open_model
from din.spec.choices import Quantization
from tests.support.models import ARCHITECTURES, SMOLLM, load_reference, random_prompt
from tests.support.stages import all_logits, load_stage

GPT2 = "openai-community/gpt2"
PROSE = " ".join(pydoc_data.topics.topics["objects"].split())  # from Python's own manual


def perplexity(logits, tokens):
    return torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(tokens[1:])).exp().item()


def in_float32(name, tokens):
    with torch.no_grad():
        return perplexity(load_reference(name)(torch.tensor([tokens])).logits[0], tokens)


def in_two_stages(name, tokens, quantization=Quantization.NONE):
    model = open_model(name, quantization=quantization)
    halves = [(0, 1), (2, model.profile.layer_count - 1)]
    stages = [load_stage(model, layers) for layers in halves]
    return perplexity(all_logits(stages, tokens, chunk=128), tokens)


def prose(name):
    return tuple(AutoTokenizer.from_pretrained(name).encode(PROSE)[:512])


@pytest.mark.parametrize("name", [SMOLLM, GPT2])
def test_trained_models(name):
    wanted = in_float32(name, tokens := prose(name))
    assert in_two_stages(name, tokens) == pytest.approx(wanted, rel=0.01)
    assert in_two_stages(name, tokens, Quantization.INT8) == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_random_models(checkpoint, kind):
    name, tokens = str(checkpoint(kind)), tuple(random_prompt(400))
    wanted = in_float32(name, tokens)
    assert in_two_stages(name, tokens) == pytest.approx(wanted, rel=0.01)
    assert in_two_stages(name, tokens, Quantization.INT8) == pytest.approx(wanted, rel=0.02)
