"""Which PEFT folders are taken, and what is said of the others."""

import asyncio
import json
import math
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from din.errors import DinError
from din.execution.adapters import patterns
from din.execution.model import open_model
from din.planner import profile
from din.scheduling.adapters.adapter import Adapter
from din.scheduling.adapters.library import Library
from din.spec.choices import DType
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE, tensor_name
from tests.support.adapters import make_adapter

QUERIES = "model.layers.1.self_attn.q_proj"
A, B = tensor_name(QUERIES, "A"), tensor_name(QUERIES, "B")


@pytest.fixture(scope="module")
def model(checkpoint):
    return open_model(str(checkpoint()), dtype=DType.FLOAT16)


@pytest.fixture(scope="module")
def original(checkpoint, tmp_path_factory):
    make_adapter(
        checkpoint(), folder := tmp_path_factory.mktemp("original"), target_modules=["q_proj", "v_proj"]
    )
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "adapter")


def set_config(folder, **settings):
    (folder / CONFIG_FILE).write_text(json.dumps(json.loads((folder / CONFIG_FILE).read_text()) | settings))


def set_tensors(folder, changes):
    tensors = load_file(folder / WEIGHTS_FILE) | changes
    save_file(
        {name: each.clone() for name, each in tensors.items() if each is not None}, folder / WEIGHTS_FILE
    )


def version(model, folder):
    return Adapter(model.read_adapter(folder)).version


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, 'bias "all"'),
        ({"lora_bias": True}, "lora_bias"),
        ({"alora_invocation_tokens": [0]}, "alora_invocation_tokens"),
        ({"target_parameters": ["mlp.experts.down_proj"]}, "target_parameters"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"a_later_feature": 2}, "a_later_feature"),
        ({"init_lora_weights": "pissa_niter_4"}, 'init_lora_weights "pissa_niter_4"'),
        ({"peft_type": "IA3"}, 'peft_type "IA3"'),
        ({"task_type": "SEQ_CLS"}, 'task_type "SEQ_CLS"'),
        ({"r": 257}, "r: .* 256"),
        ({"rank_pattern": {"q_proj": 0}}, "rank_pattern: .* 1"),
        ({"lora_alpha": math.nan}, "lora_alpha: .*finite"),
        ({"lora_alpha": 1e9}, "too large for torch.float16"),
        ({"r": 8}, r"has the shape \[6, 48\], but this model and rank 8 need \[8, 48\]"),
        ({"target_modules": "("}, "target_modules has a pattern that is not valid: missing"),
        ({"rank_pattern": {"a{99999999999}": 1}}, "rank_pattern has a pattern that is not valid"),
        ({"target_modules": ["q_proj"]}, "adapts model.layers.0.self_attn.v_proj, which .* does not target"),
        ({"target_modules": "all-linear"}, "lacks .*layers.0.self_attn.k_proj"),
    ],
)
def test_a_setting_is_refused_by_name(model, folder, settings, cause):
    set_config(folder, **settings)
    with pytest.raises(DinError, match=cause):
        version(model, folder)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({B: None}, f"lacks {B}"),
        ({B: torch.zeros(64, 6)}, rf"{B} has the shape \[64, 6\]"),
        ({A: torch.full((6, 48), math.nan)}, f"{A} has a NaN"),
        ({A: torch.zeros(6, 48, dtype=torch.int8)}, f"{A} is I8"),
        ({tensor_name("lm_head", "A"): torch.zeros(6, 48)}, "embeddings or the head"),
        ({"base_model.model.model.embed_tokens.lora_embedding_A": torch.zeros(1)}, "embeddings or the head"),
        ({tensor_name("model.layers.0.mlp.experts.3.up_proj", "A"): torch.zeros(1)}, "adapting experts"),
        ({tensor_name("model.layers.4.self_attn.q_proj", "A"): torch.zeros(1)}, "for another model"),
        ({f"base_model.model.{QUERIES}.lora_magnitude_vector": torch.zeros(1)}, "not a factor of plain LoRA"),
    ],
)
def test_a_tensor_is_refused_by_name(model, folder, changes, cause):
    set_tensors(folder, changes)
    with pytest.raises(DinError, match=cause):
        version(model, folder)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / WEIGHTS_FILE).rename(folder / "adapter_model.bin"), "is a pickle"),
        (lambda folder: (folder / WEIGHTS_FILE).unlink(), f"no {WEIGHTS_FILE}"),
        (lambda folder: os.truncate(folder / WEIGHTS_FILE, 5000), "truncated or damaged"),
        (lambda folder: save_file({}, folder / WEIGHTS_FILE), "has no tensors"),
        (shutil.rmtree, f"no {CONFIG_FILE}"),
        (lambda folder: (folder / CONFIG_FILE).write_bytes(b"\xff{"), "is not JSON"),
        (lambda folder: (folder / CONFIG_FILE).write_text("[]"), "not a JSON object"),
        (lambda folder: os.truncate(folder / CONFIG_FILE, 2**30), "more than 1,048,576 bytes"),
    ],
)
def test_a_file_is_refused_by_name(model, folder, spoil, cause):
    spoil(folder)
    with pytest.raises(DinError, match=cause):
        version(model, folder)


def test_a_pattern_that_would_take_years_is_refused(model, folder, monkeypatch):
    monkeypatch.setattr(patterns, "CPU_SECONDS", 1)
    set_config(folder, exclude_modules="((.*)*)*x")
    with pytest.raises(DinError, match="exclude_modules takes more than 1 s"):
        version(model, folder)


def test_the_version_follows_only_what_an_adapter_computes(model, original, folder):
    wanted = version(model, original)
    set_config(folder, base_model_name_or_path="elsewhere", a_later_feature=None, target_modules=None)
    (folder / CONFIG_FILE).write_text((folder / CONFIG_FILE).read_text() + "\r\n", encoding="utf-8-sig")
    tensors = load_file(original / WEIGHTS_FILE)
    nested = {name.replace(".layers.", ".language_model.layers."): each for name, each in tensors.items()}
    nested[tensor_name("model.vision_tower.encoder.layers.0.self_attn.q_proj", "A")] = torch.zeros(6, 8)
    save_file(nested, folder / WEIGHTS_FILE)
    assert version(model, folder) == wanted
    shutil.copy(original / CONFIG_FILE, folder)
    set_config(folder, lora_alpha=9)
    assert version(model, folder) != wanted


def test_adapters_share_a_limited_room_which_a_dropped_one_frees(model, original, folder, monkeypatch):
    set_config(folder, lora_alpha=9)

    async def open_both():
        library = Library(20_000, model.read_adapter)
        first = await library.open(original)
        with pytest.raises(DinError, match="that all may take; remove one first"):
            await library.open(folder)
        assert library.versions == [first.version]
        del first
        second = await library.open(folder)
        assert library.versions == [second.version]

    asyncio.run(open_both())
    monkeypatch.setattr(profile.ModelProfile, "adapter_room", 10_000)
    with pytest.raises(DinError, match="and the limit is"):
        version(model, folder)
