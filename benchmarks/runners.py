"""Stages on one device and in one thread, given steps as a scheduler would give them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from din.execution.kernels.base import Arithmetic
from din.execution.model import Model
from din.execution.runner import Runner
from din.execution.stage import Stage
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Draw, Hop, Result, Step
from din.transport.steps import Parcel, from_frames, pages_for, to_frames


class Runners:
    def __init__(self, model: Model, arithmetic: Arithmetic, stages: int, pages: int) -> None:
        self.each: list[Runner] = []
        bounds = [model.profile.layer_count * index // stages for index in range(stages + 1)]
        for start, after in pairwise(bounds):
            stage = Stage(model, arithmetic)
            stage.hold(LayerRange(start, after - 1), lambda *_: None)
            self.each.append(runner := Runner(stage, pages))
            runner.warm_up()
        self.forget()

    def forget(self) -> None:
        """Ends every sequence."""
        self._free = list(range(min(runner.pages for runner in self.each)))
        self._lengths: dict[int, int] = {}
        self._tables: dict[int, list[int]] = {}

    def next_step(self, tokens: Mapping[int, Sequence[int]]) -> Parcel:
        """The step that adds these tokens to the sequences with these numbers."""
        step, pages = Step(), []
        for index, (number, added) in enumerate(tokens.items()):
            start, table = self._lengths.get(number, 0), self._tables.setdefault(number, [])
            self._lengths[number] = start + len(added)
            table += [self._free.pop() for _ in range(pages_for(start + len(added)) - len(table))]
            pages += table
            step.MergeFrom(Step(starts=[start], counts=[len(added)], token_ids=added))
            step.draws.append(Draw(sequence=index, top_p=1))
        step.hops.extend(Hop(pages=pages) for _ in self.each)
        return Parcel(step, memoryview(b""))

    def advance(
        self, tokens: Mapping[int, Sequence[int]], adapters: Sequence[str] = ()
    ) -> dict[int, list[int]]:
        """Each sequence's likeliest next token. Activations pass as the bytes that a link would carry."""
        parcel = self.next_step(tokens)
        parcel.step.adapters.extend(adapters if any(adapters) else ())
        for runner in self.each:
            if isinstance(outcome := runner.step(parcel), Result):
                return {number: [token] for number, token in zip(tokens, outcome.tokens, strict=True)}
            [parcel] = from_frames(to_frames(outcome), runner.stage.hidden_size)
        raise AssertionError("the last stage gives a result")
