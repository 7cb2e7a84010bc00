"""A whole model in one stage, which draws from the large model's vocabulary so as to guess its tokens."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path

import torch
from torch.nn.functional import pad

from din import machine
from din.errors import DinError
from din.execution.adapters.held import HeldAdapters
from din.execution.batch import Batch
from din.execution.drawing import draw_tokens, drawn_rows
from din.execution.kernels import compile_kernels
from din.execution.linear import choose_arithmetic
from din.execution.model import Model
from din.execution.stage import Stage
from din.execution.steering import FORBIDDEN
from din.execution.tuning.room import Room
from din.execution.tuning.sitting import Links, Sitting
from din.execution.tuning.trainer import state_bytes, trained_targets
from din.spec.layers import LayerRange
from din.spec.quantity import MIB, format_memory
from din.transport.din_pb2 import AdapterPiece, Draw, Hop, Result, Step
from din.transport.drafts import Schooling
from din.transport.steps import pages_for

# Unless it is given its memory, it has KV for this many tokens.
KV_TOKENS = 16384
# For its tenants' adapters, if it learns.
ADAPTER_BYTES = 256 * MIB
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
    def __init__(
        self, model: Model, vocabulary: int, memory: int | None, schooling: Schooling | None = None
    ) -> None:
        """`vocabulary` is the width of the large model's logits."""
        self._model, self._vocabulary, profile = model, vocabulary, model.profile
        self._layers = layers = LayerRange(0, profile.layer_count - 1)
        self._for_training = _training_bytes(model, layers, schooling) if schooling else 0
        aside = self._for_training + ADAPTER_BYTES if schooling else 0
        self.memory = memory or profile.memory_needed(layers, KV_TOKENS) + aside
        if (tokens := profile.kv_tokens_within(layers, self.memory - aside)) < profile.min_kv_tokens:
            needed = format_memory(profile.memory_needed(layers, profile.min_kv_tokens) + aside)
            needed += f", {format_memory(aside)} of it for learning" if aside else ""
            raise DinError(
                f"it needs {needed}, but may use {format_memory(self.memory)}; raise spec.draft.memory"
            )
        self.profile, self.pages = profile, pages_for(tokens)
        self._sizes: dict[str, int] = {}  # of its adapters, by version

    def load(self) -> None:
        profile = self._model.profile
        self._stage = stage = Stage(self._model, choose_arithmetic(profile.dtype, _CPU, profile.quantization))
        stage.hold(self._layers, lambda *_: None)
        self._caches = [stage.allocate_cache(self.pages) for _ in self._layers.indices]
        self._adapters = HeldAdapters(stage)
        compile_kernels(stage.arithmetic)
        self.step(Step(starts=[0], counts=[1], token_ids=[0], hops=[Hop(pages=[0])], draws=[Draw()]))
        machine.return_freed_memory()

    def new_sitting(self, links: Links) -> Sitting:
        return Sitting(self._model, self._layers, _CPU, links, self._for_training)

    def load_adapter(self, version: str, folder: Path) -> None:
        self._sizes[version] = 0
        try:
            for piece in self._model.read_adapter(folder):
                self._sizes[version] += piece.ByteSize()
                if sum(self._sizes.values()) > ADAPTER_BYTES:
                    raise DinError(
                        f"the draft's adapters would take more than their {format_memory(ADAPTER_BYTES)}"
                    )
                piece.version = version
                self._adapters.add(piece)
            self._adapters.add(AdapterPiece(version=version, ends=True))
        except Exception:
            self.drop_adapter(version)
            raise

    def drop_adapter(self, version: str) -> None:
        self._sizes.pop(version, None)
        self._adapters.keep_only(list(self._sizes))

    @torch.inference_mode()
    def step(self, step: Step) -> Result:
        """The two embeddings may be padded differently. No real token lies in either's padding."""
        profile = self._model.profile
        batch = Batch(step.starts, step.counts, step.hops[0].pages, self.pages, profile.context)
        tokens = torch.tensor(step.token_ids).clamp_(max=profile.vocabulary - 1)
        rows = drawn_rows(step.draws, batch) if step.draws else None
        with self._adapters.applied(step.adapters, batch) if any(step.adapters) else nullcontext():
            output = self._stage.run(tokens, batch, self._caches, 0, rows)
        if rows is None:
            return Result()
        logits = pad(output.float(), (0, self._vocabulary - profile.vocabulary), value=FORBIDDEN)
        drawn, scores = draw_tokens(logits, step.draws, (batch.positions[rows] + 1).tolist())
        return Result(tokens=drawn, scores=scores)


def _training_bytes(model: Model, layers: LayerRange, schooling: Schooling) -> int:
    passing = Room(model, layers, _CPU).least_for(min(schooling.tokens, model.profile.context))
    return state_bytes(trained_targets(model).values(), layers, schooling.rank) + passing
