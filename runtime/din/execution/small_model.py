"""A whole model in one stage, which draws from the large model's vocabulary so as to guess its tokens."""

from collections.abc import Mapping

import torch
from torch.nn.functional import pad

from din import machine
from din.errors import DinError
from din.execution.batch import Batch
from din.execution.drawing import draw_tokens, drawn_rows
from din.execution.kernels import compile_kernels
from din.execution.linear import choose_arithmetic
from din.execution.model import Model
from din.execution.stage import Stage
from din.execution.steering import FORBIDDEN
from din.spec.layers import LayerRange
from din.spec.quantity import format_memory
from din.transport.din_pb2 import Draw, Hop, Result, Step
from din.transport.steps import pages_for

# Unless it is given its memory, it has KV for this many tokens.
KV_TOKENS = 16384
_CPU = torch.device("cpu")


def difference(small: Mapping[str, int], large: Mapping[str, int]) -> str | None:
    """How a draft's vocabulary differs from the large model's, if it does."""
    if small == large:
        return None
    number = min(number for _, number in small.items() ^ large.items())
    ours, theirs = (
        next((repr(piece) for piece, own in each.items() if own == number), "missing")
        for each in (small, large)
    )
    return (
        f"it has {len(small):,} tokens against {len(large):,}, and token {number} is {ours} against {theirs}"
    )


class SmallModel:
    def __init__(self, model: Model, vocabulary: int, memory: int | None) -> None:
        """`vocabulary` is the width of the large model's logits."""
        self._model, self._vocabulary, profile = model, vocabulary, model.profile
        self._layers = layers = LayerRange(0, profile.layer_count - 1)
        self.memory = memory or profile.memory_needed(layers, KV_TOKENS)
        if (tokens := profile.kv_tokens_within(layers, self.memory)) < profile.min_kv_tokens:
            needed = format_memory(profile.memory_needed(layers, profile.min_kv_tokens))
            raise DinError(
                f"it needs {needed}, but may use {format_memory(self.memory)}; raise spec.draft.memory"
            )
        self.pages = pages_for(tokens)

    def load(self) -> None:
        profile = self._model.profile
        self._stage = stage = Stage(self._model, choose_arithmetic(profile.dtype, _CPU, profile.quantization))
        stage.hold(self._layers, lambda *_: None)
        self._caches = [stage.allocate_cache(self.pages) for _ in self._layers.indices]
        compile_kernels(stage.arithmetic)
        self.step(Step(starts=[0], counts=[1], token_ids=[0], hops=[Hop(pages=[0])], draws=[Draw()]))
        machine.return_freed_memory()

    @torch.inference_mode()
    def step(self, step: Step) -> Result:
        """The two embeddings may be padded differently. No real token lies in either's padding."""
        profile = self._model.profile
        batch = Batch(step.starts, step.counts, step.hops[0].pages, self.pages, profile.context)
        tokens = torch.tensor(step.token_ids).clamp_(max=profile.vocabulary - 1)
        rows = drawn_rows(step.draws, batch) if step.draws else None
        output = self._stage.run(tokens, batch, self._caches, 0, rows)
        if rows is None:
            return Result()
        logits = pad(output.float(), (0, self._vocabulary - profile.vocabulary), value=FORBIDDEN)
        drawn, scores = draw_tokens(logits, step.draws, (batch.positions[rows] + 1).tolist())
        return Result(tokens=drawn, scores=scores)
