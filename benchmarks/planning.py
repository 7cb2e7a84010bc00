"""Times the planner on Llama 3.1 405B's config and 1,000 random nodes."""

import json
import random
import tempfile
import time
from pathlib import Path

from din.execution.model import read_profile
from din.planner.machines import Machine, Speed
from din.planner.profile import ModelProfile
from din.planner.split import expected_speed, plan_stages
from din.planner.wishes import Wishes
from din.spec.choices import Device
from din.spec.quantity import GIB

CONFIG = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "num_hidden_layers": 126,
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
# GiB, bytes a second and operations a second.
GPUS = [(15, 0.3e12, 60e12), (22, 0.6e12, 120e12), (38, 1.5e12, 300e12), (76, 3e12, 900e12)]
CASES = {
    "nothing given": Wishes(),
    "4 replicas": Wishes(replicas=4),
    "16 stages": Wishes(stages=16),
    "16 ranks": Wishes(ranks=16),
}


def profile_of(config: dict[str, object]) -> ModelProfile:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "config.json").write_text(json.dumps(config))
        return read_profile(folder)


def random_nodes(count: int, gpu_share: float) -> list[Machine]:
    rng, machines = random.Random(0), []
    for index in range(count):
        speed = Speed(rng.uniform(20e9, 400e9), rng.uniform(0.3e12, 8e12))
        machines.append(Machine(f"n{index}", int(rng.uniform(8, 256) * GIB), speed=speed))
        if rng.random() < gpu_share:
            gib, *rates = rng.choice(GPUS)
            speed = Speed(*rates).shared_by(rng.uniform(0.9, 1.1))
            machines.append(Machine(f"n{index}", gib * GIB, Device.CUDA, speed, rng.choice([1, 2, 4, 8])))
    return machines


def main() -> None:
    profile = profile_of(CONFIG)
    print("| Nodes | Spec | Plan | Tokens a second | Time (target 1 s) |\n| --- | --- | --- | ---: | ---: |")
    for nodes, gpu_share in (("half with GPUs", 0.5), ("4 with GPUs", 0.004), ("CPUs only", 0)):
        machines = random_nodes(1000, gpu_share)
        for name, wishes in CASES.items():
            began = time.perf_counter()
            plan = plan_stages(profile, machines, wishes)
            seconds = time.perf_counter() - began
            shape = f"{len(plan)} stages, up to {max(stage.seats[0].ranks for stage in plan)} ranks"
            print(f"| {nodes} | {name} | {shape} | {expected_speed(plan)[0]:.2g} | {seconds:.2f} s |")


if __name__ == "__main__":
    main()
