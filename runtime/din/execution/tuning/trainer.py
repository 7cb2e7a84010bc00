"""A stage's forward and backward passes. It knows nothing of executors or links."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from din.errors import DinError
from din.execution import hardware
from din.execution.adapters.targets import Target, find_targets
from din.execution.experts import is_gated_experts
from din.execution.model import Model
from din.execution.tuning.body import Body, Layer
from din.execution.tuning.frozen import Bench
from din.execution.tuning.layer_state import COPIES, LayerState, size_of
from din.execution.tuning.room import VALUE_BYTES, Room
from din.spec.choices import DType
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Exercise, Labels, Setup


@dataclass(frozen=True)
class _Trace:
    layer: Layer
    entry: Tensor
    output: Tensor | None  # None if it is to be computed again


Tape = list[_Trace]  # what a forward pass leaves for its backward


def trained_targets(source: Model) -> dict[str, Target]:
    """Every projection within a layer; in a mixture of experts, those of attention."""
    parts = source.architecture
    within = f"{parts.attention_path}." if any(map(is_gated_experts, parts.model.modules())) else ""
    return {path: target for path, target in find_targets(parts).items() if target.within.startswith(within)}


def state_bytes(targets: Iterable[Target], layers: LayerRange, rank: int) -> int:
    """Twice, for a checkpoint on its way."""
    values = sum(size_of(each, rank) for each in targets if each.layer in layers.indices)
    return 2 * COPIES * VALUE_BYTES * values


class Trainer:
    def __init__(
        self,
        source: Model,
        layers: LayerRange,
        device: torch.device,
        setup: Setup,
        breathe: Callable[[], None],
        limit: int | None = None,
    ) -> None:
        self._device = device
        self.room = room = Room(source, layers, device, limit)
        targets = trained_targets(source)
        _check_size(targets.values(), setup.rank, source.profile.adapter_room)
        held = state_bytes(targets.values(), layers, setup.rank)
        room.require(held, f"an adapter of rank {setup.rank}", "choose a lower rank")
        is_cpu, is_narrow = device.type == "cpu", source.profile.dtype == DType.BFLOAT16
        if is_cpu:  # torch has given this thread serving's number of threads, and Numba has not
            hardware.use(device, torch.get_num_threads())
        # Most CPUs are slow in bfloat16, and gradients underflow in float16.
        dtype = torch.bfloat16 if is_narrow and not is_cpu else torch.float32
        bench = Bench(device, dtype, breathe, room.can_keep, has_kernel=is_narrow and is_cpu)
        self._body = Body(source, layers, bench)
        self.is_last = self._body.is_last
        self.states: dict[int, LayerState] = {}
        for index, module in self._body.modules.items():
            own = {path: each for path, each in targets.items() if each.layer == index}
            self.states[index] = LayerState(own, setup, device)
            for within, factors in self.states[index].factors.items():
                vars(module.get_submodule(within))["factors"] = factors

    def forward(self, inputs: Tensor, exercise: Exercise) -> tuple[Tensor, Tape]:
        """From token ids or activations, to activations [tokens, hidden]."""
        tokens, tape = len(inputs), []
        if not (keeps := self.room.can_keep_graphs(tokens)):
            self.room.require(
                self.room.least_for(tokens), f"training on {tokens} tokens", "shorten the examples"
            )
        hidden, layers = self._body.enter(inputs.to(self._device), exercise)
        for layer in layers:
            entry = hidden.detach().requires_grad_()
            with torch.set_grad_enabled(keeps):
                hidden = layer(entry)
            tape.append(_Trace(layer, entry, hidden if keeps else None))
        return hidden.detach()[0], tape

    def judge(self, output: Tensor, labels: Labels) -> tuple[float, Tensor]:
        """These labels' part of the update's loss, and its gradient for the last layer's output."""
        rows, wanted = (
            torch.tensor(list(each), device=self._device) for each in (labels.rows, labels.tokens)
        )
        loss, gradient, step = 0.0, torch.zeros_like(output), self.room.logit_rows
        for some, tokens in zip(rows.split(step), wanted.split(step), strict=True):
            hidden = output[some].requires_grad_()
            part = cross_entropy(self._body.logits(hidden), tokens, reduction="sum") / labels.total
            gradient[some] = _back(part, hidden, None)
            loss += part.item()
        return loss, gradient

    def backward(self, tape: Tape, gradient: Tensor) -> Tensor:
        """Adds to the adapter's gradients, and returns that of the stage's input."""
        gradient = gradient.to(self._device)[None]
        while tape:
            trace = tape.pop()
            output = trace.layer(trace.entry) if trace.output is None else trace.output
            gradient = _back(output, trace.entry, gradient)
        return gradient[0]

    def gradient_squares(self) -> float:
        return float(sum(each.gradient.square().sum().double() for each in self.states.values()))


def _check_size(targets: Iterable[Target], rank: int, room: int) -> None:
    """Now, and not once it has been trained."""
    if rank > (most := room // (VALUE_BYTES * sum(size_of(each, 1) for each in targets))):
        raise DinError(f"an adapter of rank {rank} is too large to be served; this model's limit is {most}")


def _back(output: Tensor, entry: Tensor, gradient: Tensor | None) -> Tensor:
    # Given a gradient, torch would import sympy to compare two shapes.
    scalar = output if gradient is None else output.flatten() @ gradient.flatten()
    return torch.autograd.grad(scalar, entry)[0]
