"""Trained models lose less than 1% of their perplexity at the default dtype."""

import pydoc_data.topics
from functools import cache

import pytest
import torch
from transformers import AutoTokenizer

from din.execution.linear import Arithmetic, Packing
from din.execution.model import open_model
from tests.support.models import ARCHITECTURES, SMOLLM, load_reference, random_prompt
from tests.support.stages import CPU, all_logits, load_stage

GPT2 = "openai-community/gpt2"
PROSE = " ".join(pydoc_data.topics.topics["objects"].split())  # from Python's own manual


def perplexity(logits, tokens):
    return torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(tokens[1:])).exp().item()


@cache
def in_float32(name, tokens):
    with torch.no_grad():
        return perplexity(load_reference(name)(torch.tensor([tokens])).logits[0], tokens)


def in_two_stages(name, tokens, arithmetic=None):
    model = open_model(name)
    halves = [(0, 1), (2, model.profile.layer_count - 1)]
    stages = [load_stage(model, layers, arithmetic) for layers in halves]
    return perplexity(all_logits(stages, tokens, chunk=128), tokens)


def prose(name):
    return tuple(AutoTokenizer.from_pretrained(name).encode(PROSE)[:512])


@pytest.mark.parametrize("name", [SMOLLM, GPT2])
def test_trained_models(name):
    assert in_two_stages(name, prose(name)) == pytest.approx(in_float32(name, prose(name)), rel=0.01)


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="needs x86")
def test_on_a_processor_without_bfloat16():
    widened = Arithmetic(CPU, torch.bfloat16, Packing.FBGEMM)
    tokens = prose(SMOLLM)
    assert in_two_stages(SMOLLM, tokens, widened) == pytest.approx(in_float32(SMOLLM, tokens), rel=0.01)


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_random_models(checkpoint, kind):
    name, tokens = str(checkpoint(kind)), tuple(random_prompt(400))
    assert in_two_stages(name, tokens) == pytest.approx(in_float32(name, tokens), rel=0.01)
