import json
import subprocess
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from din.errors import DinError
from din.execution.architecture import MODEL_TYPES
from din.execution.kernels.base import Arithmetic
from din.execution.kernels.portable import PortableKernels
from din.execution.model import open_model
from din.spec.choices import DType
from din.spec.layers import LayerRange
from tests.support.models import (
    ARCHITECTURES,
    COMMON,
    load_reference,
    make_checkpoint,
    random_prompt,
    save_checkpoint,
)
from tests.support.stages import CPU, all_logits, load_stage

PROMPT = random_prompt(90)


def reference_logits(folder):
    with torch.no_grad():
        return load_reference(folder)(torch.tensor([PROMPT])).logits[0]


def split_logits(folder, dtype=DType.FLOAT32, arithmetic=None):
    model = open_model(str(folder), None, dtype)
    stages = [load_stage(model, layers, arithmetic) for layers in [(0, 0), (1, 3)]]
    return all_logits(stages, PROMPT)


def assert_same(logits, reference):
    torch.testing.assert_close(logits, reference, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", sorted(MODEL_TYPES))
def test_every_supported_architecture_equals_transformers(checkpoint, kind):
    reference = reference_logits(checkpoint(kind))
    assert_same(split_logits(checkpoint(kind)), reference)
    for dtype in (DType.BFLOAT16, DType.FLOAT16):
        error = (split_logits(checkpoint(kind), dtype) - reference).abs().median()
        assert error < 0.05 * reference.std()


@pytest.mark.parametrize("kind", [*ARCHITECTURES, "gemma2"])
def test_the_portable_kernels_equal_transformers(checkpoint, kind):
    plain = Arithmetic(CPU, torch.float32, torch.float32, PortableKernels)
    logits = split_logits(checkpoint(kind), arithmetic=plain)
    assert_same(logits, reference_logits(checkpoint(kind)))


@pytest.mark.parametrize(
    "changes",
    [
        {"attention_bias": True, "mlp_bias": True},
        {"hidden_act": "relu"},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 100.0}},
        {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}},
    ],
    ids=["biases", "unfused activation", "linear rope", "yarn"],
)
def test_variants_of_llama(tmp_path, changes):
    folder = make_checkpoint(tmp_path, "llama", **changes)
    assert_same(split_logits(folder), reference_logits(folder))


def test_longrope_is_served_up_to_its_original_length(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.5, 2.0], "long_factor": [4.0, 9.0], "rope_theta": 1e4}
    folder = make_checkpoint(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=100)
    assert open_model(str(folder)).profile.context == 100
    assert_same(split_logits(folder), reference_logits(folder))


def test_the_language_model_of_a_multimodal_gemma(tmp_path):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    text = COMMON | ARCHITECTURES["gemma3_text"]
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    torch.manual_seed(0)
    save_checkpoint(AutoModelForImageTextToText.from_config(config), tmp_path)
    assert_same(split_logits(tmp_path), reference_logits(tmp_path))


@pytest.mark.parametrize("kind", sorted(set(ARCHITECTURES) - {"qwen3_moe"}))
def test_logits_are_the_same_to_the_bit_in_any_chunks_and_on_any_split(checkpoint, kind):
    model = open_model(str(checkpoint(kind)))
    split = [load_stage(model, layers) for layers in [(0, 1), (2, 3)]]
    assert torch.equal(all_logits([load_stage(model)], PROMPT, chunk=1), all_logits(split, PROMPT))


def test_a_stage_that_changes_its_layers_reads_only_the_new_ones(checkpoint, monkeypatch):
    model = open_model(str(checkpoint()), None, DType.FLOAT32)
    read, original = [], model.checkpoint.read
    monkeypatch.setattr(model.checkpoint, "read", lambda name: read.append(name) or original(name))

    stage = load_stage(model, (1, 2))
    assert {name.split(".")[2] for name in read} == {"1", "2"}
    read.clear()
    stage.hold(LayerRange(2, 3), lambda *_: None)
    outside = {name for name in read if not name.startswith("model.layers.3.")}
    assert outside == {"model.norm.weight", "model.embed_tokens.weight"}  # the head is tied to the embedding
    assert_same(all_logits([load_stage(model, (0, 1)), stage], PROMPT), reference_logits(checkpoint()))


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"model_type": "bert"}, "bert.*it is an encoder"),
        ({"model_type": "t5"}, "t5.*encoder-decoder"),
        ({"model_type": "mamba"}, "mamba.*state-space"),
        ({"model_type": "diffllama"}, "diffllama.*supported model types are .*llama"),
        ({"model_type": "llama", "quantization_config": {"quant_method": "gptq"}}, "quantized"),
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}, "mine.*own code is never run"),
        ({"model_type": "llama", "hidden_size": "wide"}, "config.json .* is not valid.*hidden_size"),
        ({}, "config.json .* is not valid.*model_type"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_before_any_weight_is_needed(tmp_path, config, reason):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(DinError, match=reason):
        open_model(str(tmp_path))


def test_no_executor_imports_torchs_compiler(checkpoint):
    """It would take a third of its start. Other tests have imported it, so this has a process of its own."""
    script = """
import sys
from din.execution.model import open_model
from din.execution.runner import Runner
from tests.support.stages import load_stage
for folder in sys.argv[1:]:
    Runner(load_stage(open_model(folder)), pages=1).warm_up()
print([name for name in ("torch._dynamo", "sympy", "triton") if name in sys.modules])
import torch._dynamo.utils
assert torch.distributed.is_available()
"""
    command = [sys.executable, "-c", script, *map(checkpoint, ARCHITECTURES)]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_a_package_that_transformers_imports_may_use_the_compiler():
    """Torchvision does."""
    script = """
import torch
from din.execution.imports import _without_compiler_and_sharding
with _without_compiler_and_sharding():
    from torch._dynamo.utils import is_compile_supported
    assert torch.distributed.is_available()
print(is_compile_supported.__module__, torch._dynamo.disable.__module__)
"""
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert modules == ["torch._dynamo.utils", "torch._dynamo.decorators"]
