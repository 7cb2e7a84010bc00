"""Training in one process with PEFT, as the reference, and courses on stages that have no network."""

import asyncio
import random
import threading
import warnings
from contextlib import asynccontextmanager
from itertools import pairwise
from types import SimpleNamespace

import safetensors.torch
import torch

from din.execution.tuning.layer_state import first_a
from din.execution.tuning.sitting import Sitting
from din.execution.tuning.trainer import trained_targets
from din.scheduling.tuning.course import MAX_GRADIENT_NORM, Course, Example
from din.scheduling.tuning.desk import Desk
from din.scheduling.tuning.teacher import teach
from din.spec.layers import LayerRange
from din.transport.peft import WEIGHTS_FILE
from tests.support.models import load_reference, random_prompt

IGNORED = -100
STEM = 22


def random_examples(count, longest=70):
    """Of uneven lengths. Some have two answers, and some go on after the last. All begin alike."""
    chance, examples = random.Random(count), []
    for seed in range(count):
        tokens = random_prompt(STEM) + random_prompt(chance.randint(8, longest - STEM), seed)
        a, b, c, d = sorted(chance.sample(range(STEM - 3, (length := len(tokens)) + 1), 4))
        examples.append(Example(tokens, [range(a, b), range(c, d)] if seed % 2 else [range(c, length)]))
    return examples


def weights_in(folder):
    return safetensors.torch.load_file(folder / WEIGHTS_FILE)


def load_in_peft(checkpoint, folder):
    from peft import PeftModel

    reference = load_reference(checkpoint)
    with warnings.catch_warnings(action="error"):
        return PeftModel.from_pretrained(reference, folder)


def padded(batch):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(each.tokens) for each in batch], batch_first=True)
    labels = torch.full_like(ids, IGNORED)
    for row, example in enumerate(batch):
        for answer in example.answers:
            labels[row, answer] = ids[row, answer]
    return {"input_ids": ids, "labels": labels, "use_cache": False}


def train_with_peft(source, examples, recipe, reference=None):
    """Each update's loss and gradients, and the final weights."""
    from peft import LoraConfig, get_peft_model

    course, targets = Course(examples, recipe, source.profile), trained_targets(source)
    transposed = any(each.is_transposed for each in targets.values())
    config = LoraConfig(
        r=recipe.rank, lora_alpha=recipe.alpha, target_modules=list(targets), fan_in_fan_out=transposed
    )
    model = get_peft_model(reference or load_reference(source.checkpoint.folder), config).eval()
    for path, target in targets.items():
        a = model.base_model.model.get_submodule(path).lora_A["default"].weight
        a.data = first_a(str(recipe.seed), path, recipe.rank, target.inputs)
    trained = {name.replace(".default", ""): p for name, p in model.named_parameters() if p.requires_grad}
    optimizer, losses, gradients = torch.optim.Adam(trained.values()), [], []
    for number in range(1, course.updates + 1):
        loss = model(**padded(course.batch(number))).loss
        loss.backward()
        losses.append(loss.item())
        gradients.append({name: each.grad.clone() for name, each in trained.items()})
        torch.nn.utils.clip_grad_norm_(trained.values(), MAX_GRADIENT_NORM)
        optimizer.param_groups[0]["lr"] = course.learning_rate(number)
        optimizer.step()
        optimizer.zero_grad()
    weights = {name: each.detach() for name, each in trained.items()}
    return SimpleNamespace(losses=losses, gradients=gradients, weights=weights)


def assert_alike(found, wanted, tolerance=1e-3):
    """Tensor by tensor, in proportion to its size."""
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert (found[name].cpu() - tensor).norm() <= tolerance * tensor.norm(), name


def train_locally(source, stages, examples, recipe, folder, device="cpu"):
    """Real sittings and the real teacher, joined by queues. Returns each update's loss, and the folder."""
    bounds = [source.profile.layer_count * stage // stages for stage in range(stages + 1)]

    @asynccontextmanager
    async def seat():
        loop, sittings = asyncio.get_running_loop(), {}
        desks = [Desk(LayerRange(start, after - 1), str(start)) for start, after in pairwise(bounds)]

        async def attend(desk):
            notes = asyncio.Queue()
            links = SimpleNamespace(
                tell=lambda note: loop.call_soon_threadsafe(notes.put_nowait, note),
                send=lambda address, parcel: sittings[address].receive(parcel),
            )
            sittings[desk.address] = sitting = Sitting(source, desk.layers, torch.device(device), links)
            (thread := threading.Thread(target=sitting.run)).start()

            async def listen():
                while True:
                    sitting.take(await desk.lessons.get())

            listening = asyncio.create_task(listen())
            try:
                while True:
                    await desk.hear(await notes.get())
            finally:
                listening.cancel()
                sitting.stop()
                thread.join()

        tasks = [asyncio.create_task(attend(desk)) for desk in desks]
        try:
            yield desks
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    updates, course = [], Course(examples, recipe, source.profile)
    adapter = asyncio.run(teach(course, seat, folder, source.checkpoint.name, updates.append))
    return [update.loss for update in updates], adapter
