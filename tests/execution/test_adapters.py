"""Stages with adapters, against PEFT."""

from dataclasses import replace

import pytest
import torch

from din.execution.batch import BadInput, Batch, Outdated
from din.execution.kernels.elements import HAS_AMX
from din.execution.kernels.portable import PortableKernels
from din.execution.linear import choose_arithmetic
from din.execution.model import open_model
from din.spec.choices import DType, Quantization
from tests.support.adapters import batch_logits, hold_adapters, make_adapter, peft_logits, version_of
from tests.support.models import load_reference, random_prompt
from tests.support.stages import CPU, all_logits, load_stage, on_ranks

PROMPTS = [random_prompt(length) for length in (9, 35, 1, 12)]
SETTINGS = {
    "rslora": {"use_rslora": True, "lora_alpha": 3, "target_modules": ["v_proj", "up_proj"]},
    "patterns": {
        "rank_pattern": {"k_proj": 1, r"^model.layers.2.mlp.down_proj": 17},
        "alpha_pattern": {"layers.1.self_attn.*": 20, "q_proj": 2},
    },
    "layers": {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [0, 1]},
    "one layer": {"target_modules": ["o_proj"], "layers_to_transform": 3, "layers_pattern": "layers"},
    "regex": {"target_modules": r".*\.[13]\..*(gate|q)_proj", "exclude_modules": ["3.mlp.gate_proj"]},
    "defaults": {"target_modules": None, "init_lora_weights": "gaussian", "lora_dropout": 0.5},
}


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=3e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def llama(checkpoint, tmp_path_factory):
    """Two adapters' folders, each with what PEFT makes of it."""
    folders = [tmp_path_factory.mktemp("adapter") for _ in range(2)]
    return {
        folder: make_adapter(checkpoint(), folder, seed, r=5 + seed) for seed, folder in enumerate(folders)
    }


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_means_what_it_does_in_peft(checkpoint, tmp_path, name):
    reference = make_adapter(checkpoint(), tmp_path, **SETTINGS[name])
    model = open_model(str(checkpoint()), dtype=DType.FLOAT32)
    stages = [load_stage(model, (0, 1)), load_stage(model, (2, 3))]
    [found] = batch_logits(model, stages, PROMPTS[:1], [tmp_path])
    assert_close(found, peft_logits(reference, PROMPTS[0]))
    assert (found - all_logits(stages, PROMPTS[0])).abs().max() > 0.05


# Fused and not, joined projections, copied KV heads, attention that is not shared, and a shared expert.
@pytest.mark.parametrize("kind", ["llama", "gemma3_text", "phi3", "gpt2", "olmo2", "qwen2_moe", "qwen3_moe"])
def test_one_rank_and_three_equal_peft_beside_the_plain_model(checkpoint, tmp_path, kind):
    targets = {
        "qwen2_moe": ["k_proj", "o_proj", "shared_expert_gate"],
        "qwen3_moe": r".*attn.*_proj",
    }
    reference = make_adapter(checkpoint(kind), tmp_path, target_modules=targets.get(kind, "all-linear"))
    model = open_model(str(checkpoint(kind)), dtype=DType.FLOAT32)
    wanted = [peft_logits(load_reference(checkpoint(kind)), PROMPTS[0]), peft_logits(reference, PROMPTS[1])]

    def logits(*share):
        return batch_logits(model, [load_stage(model, None, None, *share)], PROMPTS[:2], [None, tmp_path])

    for found in (logits(), *on_ranks(3, logits)):
        assert_close(list(found), wanted)


def test_the_backend_for_gpus_keeps_interleaved_adapters_apart(checkpoint, llama):
    model = open_model(str(checkpoint()), dtype=DType.FLOAT32)
    arithmetic = replace(choose_arithmetic(DType.FLOAT32, CPU), kernels=PortableKernels)
    one, other = llama
    folders, references = [one, None, other, one], llama | {None: load_reference(checkpoint())}
    found = batch_logits(model, [load_stage(model, arithmetic=arithmetic)], PROMPTS, folders)
    assert_close(list(found), list(map(peft_logits, map(references.get, folders), PROMPTS)))


@pytest.mark.parametrize(
    ("dtype", "quantization", "tolerance"),
    [
        (DType.FLOAT32, Quantization.NONE, 1e-4),
        (DType.FLOAT16, Quantization.NONE, 0.01),
        (DType.BFLOAT16, Quantization.NONE, 0.1),
        (DType.BFLOAT16, Quantization.INT8, 0.15),
    ],
)
def test_a_token_s_logits_are_the_same_in_any_batch(checkpoint, llama, dtype, quantization, tolerance):
    model = open_model(str(checkpoint()), None, dtype, quantization)
    stages, (one, other) = [load_stage(model)], llama
    folders = [one, None, other, one]
    together = batch_logits(model, stages, PROMPTS, folders)
    for prompt, folder, found in zip(PROMPTS, folders, together, strict=True):
        alone = batch_logits(model, stages, [prompt], [folder])[0] if folder else all_logits(stages, prompt)
        if not (HAS_AMX and dtype == DType.BFLOAT16):  # oneDNN promises no order
            assert torch.equal(found, alone)
        if folder:
            wanted = peft_logits(llama[folder], prompt)
            assert (found - wanted).norm() < tolerance * wanted.norm()


def test_a_step_is_refused_unless_it_names_a_held_version_for_each_sequence(checkpoint, llama):
    model = open_model(str(checkpoint()), dtype=DType.FLOAT32)
    held, batch = hold_adapters(model, load_stage(model), llama), Batch([0], [1], [0], 1, 1)
    kept, dropped = map(version_of, llama)
    held.keep_only([kept])
    assert held.versions == [kept]
    with pytest.raises(Outdated, match="is not here"), held.applied([dropped], batch):
        pass
    with pytest.raises(BadInput, match="each of its sequences"), held.applied([kept, kept], batch):
        pass
