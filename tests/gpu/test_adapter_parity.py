"""Adapters on a GPU, against transformers with each merged into its weights."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import save_file

from benchmarks.runners import Runners
from din.execution import drawing
from din.execution.adapters.targets import find_targets
from din.execution.model import open_model
from din.execution.sampling import sample
from din.spec.choices import DType, Quantization
from din.transport.din_pb2 import AdapterPiece
from din.transport.peft import CONFIG_FILE, WEIGHTS_FILE, tensor_name
from tests.support.gpu import cuda_arithmetic, needs_gpu
from tests.support.models import load_reference, random_prompt

pytestmark = needs_gpu

RANKS = {"one": 8, "other": 5}
VERSIONS = ["one", "", "other", "one"]  # of each sequence
# The plain sequence alone decodes in a graph, between steps that cannot.
STEPS = [{0: 40, 1: 9, 2: 3, 3: 1}, {1: 1}, dict.fromkeys(range(4), 1), {1: 1}, {2: 1}, {3: 2, 0: 1}]


def add_adapter(runners, model, folder, version):
    """Returns the reference."""
    reference, rank, tensors = load_reference(model.checkpoint.folder), RANKS[version], {}
    for path, target in find_targets(model.architecture).items():
        a, b = 0.1 * torch.randn(rank, target.inputs), 0.1 * torch.randn(target.outputs, rank)
        tensors |= {tensor_name(path, "A"): a, tensor_name(path, "B"): b}
        reference.get_submodule(path).weight.data += 2 * (a.T @ b.T if target.is_transposed else b @ a)
    save_file(tensors, folder / WEIGHTS_FILE)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear"}
    (folder / CONFIG_FILE).write_text(json.dumps(config))
    for runner in runners.each:
        for piece in [*model.read_adapter(folder), AdapterPiece(ends=True)]:
            piece.version = version
            if piece.ends or piece.layer in runner.stage.layers.indices:
                runner.adapters.add(piece)
    return reference


@pytest.mark.parametrize("kind", ["llama", "phi3", "gpt2"])
@pytest.mark.parametrize(
    ("dtype", "quantization", "tolerance"),
    [
        (DType.FLOAT32, Quantization.NONE, 1e-3),
        (DType.FLOAT16, Quantization.NONE, 0.02),
        (DType.BFLOAT16, Quantization.NONE, 0.15),
        (DType.FLOAT16, Quantization.INT8, 0.2),
    ],
)
def test_adapters_and_the_plain_model_in_one_step(checkpoint, tmp_path, kind, dtype, quantization, tolerance):
    model = open_model(str(checkpoint(kind)), None, dtype, quantization)
    arithmetic = replace(cuda_arithmetic(getattr(torch, dtype)), quantized=quantization is Quantization.INT8)
    runners, texts = Runners(model, arithmetic, 2, 64), [[] for _ in VERSIONS]
    torch.manual_seed(0)
    references = {version: add_adapter(runners, model, tmp_path, version) for version in RANKS}
    references[""] = load_reference(checkpoint(kind))
    for index, counts in enumerate(STEPS):
        tokens = {number: random_prompt(count, f"{index}/{number}") for number, count in counts.items()}
        with patch.object(drawing, "sample", wraps=sample) as sampling:
            runners.advance(tokens, [VERSIONS[number] for number in tokens])
        for number, logits in zip(tokens, sampling.call_args.args[0].float().cpu(), strict=True):
            texts[number] += tokens[number]
            with torch.no_grad():
                wanted = references[VERSIONS[number]](torch.tensor([texts[number]])).logits[0, -1]
            assert (logits - wanted).norm() < tolerance * wanted.norm(), (index, number)
