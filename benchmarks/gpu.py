"""A random Llama of 8B parameters on one card, against transformers and the card's memory bandwidth."""

import argparse
import gc
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from tokenizers import Tokenizer, models
from transformers import (
    AutoModelForCausalLM,
    DynamicCache,
    LlamaConfig,
    PreTrainedConfig,
    PreTrainedTokenizerFast,
    Qwen3MoeConfig,
)

from benchmarks.runners import Runners
from din.bench.client import Endpoint
from din.bench.figures import print_table
from din.bench.processes import Din
from din.bench.speed import print_results
from din.bench.timing import Result
from din.bench.timing import measure as measure_served
from din.bench.workloads import USUAL
from din.execution import hardware
from din.execution.linear import choose_arithmetic
from din.execution.model import Model, open_model
from din.spec.choices import Device, Quantization
from din.spec.layers import LayerRange
from din.transport.steps import pages_for

LLAMA_8B = LlamaConfig(
    vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_hidden_layers=32,
    num_attention_heads=32, num_key_value_heads=8, max_position_embeddings=8192,
)  # fmt: skip
# A quarter of the layers of Qwen3-30B-A3B.
MIXTURE = Qwen3MoeConfig(
    vocab_size=151936, hidden_size=2048, moe_intermediate_size=768, num_hidden_layers=12, head_dim=128,
    num_attention_heads=32, num_key_value_heads=4, num_experts=128, num_experts_per_tok=8,
    max_position_embeddings=8192,
)  # fmt: skip
TINY = LlamaConfig(
    vocab_size=512, hidden_size=64, intermediate_size=128, num_hidden_layers=2,
    num_attention_heads=4, num_key_value_heads=2, max_position_embeddings=8192,
)  # fmt: skip
MODELS = {"llama": LLAMA_8B, "mixture": MIXTURE, "tiny": TINY}
GOAL = 0.8  # of the bandwidth, at batch 1
STEPS = 64
PROMPT_CHUNK = 2048


class Case(NamedTuple):
    sequences: int
    prompt: int


class Timing(NamedTuple):
    prompt_seconds: float  # for all the sequences
    step_seconds: float  # the median


CASES = [Case(1, 128), Case(1, 4096), Case(32, 128), Case(32, 1024)]
# Reads the prompts, and returns a call that adds one token to each. Both wait for their tokens.
Engine = Callable[[torch.Tensor], Callable[[], object]]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(engine: Engine, case: Case, vocabulary: int) -> Timing:
    prompts = torch.randint(vocabulary, case, generator=torch.Generator().manual_seed(0))
    engine(prompts)()  # the first run allocates, and chooses kernels
    began = time.perf_counter()
    step = engine(prompts)
    return Timing(time.perf_counter() - began, statistics.median(seconds(step) for _ in range(STEPS)))


def bandwidth(device: torch.device, size: int) -> float:
    """Bytes a second: the better of reading a buffer and copying it."""
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)

    def best(work: Callable[[], torch.Tensor], repeats: int = 10) -> float:
        return min(seconds(lambda: [work() for _ in range(repeats)][-1].item()) for _ in range(5)) / repeats

    return max(size / best(source.sum), 2 * size / best(lambda: target.copy_(source)[0]))


def bytes_read(model: Model, case: Case) -> int:
    """By the median step: every weight but the embedding, and every key and value."""
    profile = model.profile
    weights = profile.weight_bytes(LayerRange(0, profile.layer_count - 1)) - profile.embedding_bytes
    tokens = case.sequences * (case.prompt + STEPS // 2)
    return weights + tokens * profile.kv_bytes_per_layer * profile.layer_count


def with_transformers(model: Any, prompts: torch.Tensor) -> Callable[[], object]:
    cache, tokens = DynamicCache(config=model.config), prompts.to(model.device)

    @torch.inference_mode()
    def step() -> object:
        nonlocal tokens
        tokens = model(tokens, cache=cache, use_cache=True, logits_to_keep=1).logits.argmax(dim=-1)
        return tokens.tolist()

    step()
    return step


def with_din(runners: Runners, prompts: torch.Tensor) -> Callable[[], object]:
    runners.forget()
    tokens: dict[int, list[int]] = {}
    for numbers in torch.arange(len(prompts)).split(max(PROMPT_CHUNK // prompts.shape[1], 1)):
        for chunk in prompts[numbers].split(PROMPT_CHUNK, dim=1):
            tokens |= runners.advance(dict(zip(numbers.tolist(), chunk.tolist(), strict=True)))
    return lambda: tokens.update(runners.advance(tokens))


def time_transformers(config: PreTrainedConfig, device: torch.device, folder: str) -> list[Timing]:
    """Also leaves the model's checkpoint in the folder."""
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.save_pretrained(folder, max_shard_size="2GB")
    words = models.WordLevel({f"t{n}": n for n in range(config.vocab_size)}, unk_token="t0")
    PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words)).save_pretrained(folder)
    return [measure(partial(with_transformers, model), case, config.vocab_size) for case in CASES]


def time_din(model: Model, device: torch.device, stages: int) -> list[Timing]:
    # Twice what the sequences need, since the graphs take their memory from it.
    pages = 2 * max(case.sequences * pages_for(case.prompt + STEPS) for case in CASES)
    arithmetic = choose_arithmetic(model.profile.dtype, device, model.profile.quantization)
    runners = Runners(model, arithmetic, stages, pages)
    return [measure(partial(with_din, runners), case, model.profile.vocabulary) for case in CASES]


def time_served(folder: str, stages: int) -> dict[str, Result]:
    gc.collect()
    torch.cuda.empty_cache()
    with Din("serve", folder, "--stages", stages, "--port", 0) as server:
        endpoint = Endpoint(server.await_serving())
        return {name: measure_served(endpoint, workload, rounds=3) for name, workload in USUAL.items()}


def print_steps(timings: dict[str, tuple[Model, list[Timing]]], rate: float) -> None:
    rows = []
    for index, case in enumerate(CASES):
        for name, (model, each) in timings.items():
            prompt, step = each[index]
            # What a mixture reads depends on its routing.
            share = f"{bytes_read(model, case) / step / rate:.0%}" if model.profile.active_share == 1 else ""
            figures = (f"{case.sequences * case.prompt / prompt:.0f}", f"{1000 * step:.2f}", share)
            rows.append([f"{case.sequences} x {case.prompt}, {name}", *figures])
    print_table(["Batch x prompt", "Prompt tokens/s", "Step, ms", "Of bandwidth"], rows)
    print(f"\nThe goal at batch 1 is {GOAL:.0%} of the bandwidth.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="llama", help="tiny checks this script on a CPU")
    config = MODELS[parser.parse_args().model]
    device = hardware.choose_device(Device.AUTO if config is TINY else Device.CUDA)
    hardware.use(device, None)
    rate = bandwidth(device, 2**26 if config is TINY else 2**31)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{card}, torch {torch.__version__}, bfloat16, {rate / 1e9:.0f} GB/s measured\n")
    with tempfile.TemporaryDirectory() as folder:
        reference = time_transformers(config, device, folder)
        plain, int8 = open_model(folder), open_model(folder, quantization=Quantization.INT8)
        timings = {"transformers": (plain, reference)}
        for name, model, stages in (("one stage", plain, 1), ("two stages", plain, 2), ("int8", int8, 1)):
            gc.collect()
            timings[name] = (model, time_din(model, device, stages))
        print_steps(timings, rate)
        print_results({f"--stages {stages}": time_served(folder, stages) for stages in (1, 2)})


if __name__ == "__main__":
    main()
