"""Random adapters, made with PEFT, and a stage's logits with them."""

import hashlib
import warnings

import numpy as np
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from din.execution.adapters.held import HeldAdapters
from din.execution.batch import Batch
from din.transport.din_pb2 import AdapterPiece
from din.transport.steps import pages_for
from tests.support.models import load_reference


def make_adapter(checkpoint, folder, seed=0, **settings):
    """Returns the model that PEFT loads from the folder."""
    config = LoraConfig(**{"task_type": "CAUSAL_LM", "r": 6, "target_modules": "all-linear"} | settings)
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):  # PEFT says what it has worked out for itself
        model = get_peft_model(load_reference(checkpoint), config)
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.1)
        model.save_pretrained(folder)
        return PeftModel.from_pretrained(load_reference(checkpoint), folder).eval()


def hold_adapters(model, stage, folders):
    """The stage's part of each, under the version `version_of(folder)`."""
    held = HeldAdapters(stage)
    for folder in folders:
        for piece in model.read_adapter(folder):
            if piece.layer in stage.layers.indices:
                piece.version = version_of(folder)
                held.add(piece)
        held.add(AdapterPiece(version=version_of(folder), ends=True))
    return held


def version_of(folder):
    return hashlib.sha256(bytes(folder)).hexdigest() if folder else ""


def batch_logits(model, stages, prompts, folders):
    """Each prompt's logits after every token, from one step in which each has its adapter, or None."""
    counts = list(map(len, prompts))
    pages = sum(map(pages_for, counts))
    batch = Batch([0] * len(counts), counts, range(pages), pages, model.profile.context)
    x = torch.tensor([token for prompt in prompts for token in prompt])
    for stage in stages:
        held = hold_adapters(model, stage, set(folders) - {None})
        caches = [stage.allocate_cache(pages) for _ in stage.layers.indices]
        with held.applied(list(map(version_of, folders)), batch):
            rows = np.arange(batch.size) if stage.is_last else None
            x = stage.run(x, batch, caches, stage.layers.start, rows)
    return x.float().cpu().split(counts)


@torch.inference_mode()
def peft_logits(reference, prompt):
    return reference(input_ids=torch.tensor([prompt])).logits[0]
