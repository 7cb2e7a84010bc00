"""One layer's part of the adapter, with its gradient and Adam's moments, each in one flat tensor."""

import hashlib
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from din.execution.adapters.targets import Target
from din.execution.tuning.frozen import Factors
from din.transport.din_pb2 import Adjustment, Setup
from din.transport.peft import tensor_name

BETAS = (0.9, 0.999)
EPSILON = 1e-8
MOMENTS = "moments"
COPIES = 4  # the weights, the gradient and two moments


def size_of(target: Target, rank: int) -> int:
    return rank * (target.inputs + target.outputs)


def first_a(seed: str, path: str, rank: int, inputs: int) -> Tensor:
    """As PEFT draws it, but from the seed and the module alone, so that the split does not matter."""
    digest = hashlib.sha256(f"{seed}/{path}".encode()).digest()
    generator = torch.Generator().manual_seed(int.from_bytes(digest[:7]))
    return torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5, generator=generator)


class LayerState:
    def __init__(self, targets: Mapping[str, Target], setup: Setup, device: torch.device) -> None:
        rank = setup.rank
        sizes = [size_of(target, rank) for target in targets.values()]
        state = torch.zeros(COPIES, sum(sizes), device=device)
        self._weights, self.gradient, moments = state[0], state[1], state[2:]
        self._saved = {MOMENTS: moments}
        self.factors: dict[str, Factors] = {}  # by path within the layer
        for (path, target), own in zip(targets.items(), state[:2].split(sizes, dim=1), strict=True):
            a = own[:, : rank * target.inputs].unflatten(1, (rank, -1))
            b = own[:, rank * target.inputs :].unflatten(1, (rank, -1)).mT  # as its products like it
            a[0] = first_a(setup.seed, path, rank, target.inputs)
            self.factors[target.within] = Factors(a[0], b[0], a[1], b[1], setup.alpha / rank)
            self._saved |= {tensor_name(path, "A"): a[0], tensor_name(path, "B"): b[0]}

    def adjust(self, adjustment: Adjustment, update: int) -> None:
        """torch's Adam, which would import its compiler."""
        gradient, (mean, square) = self.gradient.mul_(adjustment.gradient_scale), self._saved[MOMENTS]
        mean.lerp_(gradient, 1 - BETAS[0])
        square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        spread = square.sqrt().div_((1 - BETAS[1] ** update) ** 0.5).add_(EPSILON)
        self._weights.addcdiv_(mean, spread, value=-adjustment.learning_rate / (1 - BETAS[0] ** update))
        gradient.zero_()

    def save(self) -> bytes:
        copies = {name: each.to("cpu", copy=True).contiguous() for name, each in self._saved.items()}
        return safetensors.torch.save(copies)

    def restore(self, data: bytes) -> None:
        stored = safetensors.torch.load(data)
        for name, tensor in self._saved.items():
            tensor.copy_(stored[name])
