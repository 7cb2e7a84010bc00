"""A stage's part of each adapter, and steps in which each sequence has its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from din.execution.adapters.targets import Target, find_targets
from din.execution.batch import BadInput, Batch, Outdated
from din.execution.kernels.base import Blend, LowRank, Product, Rows
from din.execution.linear import Socket
from din.execution.ranks.cuts import Cut
from din.execution.stage import Stage
from din.transport.din_pb2 import AdapterPiece, Order


class _Site(NamedTuple):
    """Where a projection is computed."""

    target: Target
    cut: Cut | None
    product: int
    column: int


class _Adapter(NamedTuple):
    updates: dict[int, list[LowRank]]  # by product
    indexed: Any


class HeldAdapters:
    """For the layers that the stage holds now. Not safe to share between threads."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._blend = stage.arithmetic.kernels.blend
        self._whole: dict[str, _Adapter] = {}
        self._arriving: dict[str, dict[tuple[int, int], LowRank]] = defaultdict(dict)  # by product and column

    @property
    def versions(self) -> list[str]:
        return list(self._whole)

    def change(self, order: Order) -> None:
        if order.HasField("adapter_piece"):
            self.add(order.adapter_piece)
        else:
            self.keep_only(order.adapter_list.versions)

    def keep_only(self, versions: Sequence[str]) -> None:
        for held in (self._whole, self._arriving):
            for version in held.keys() - set(versions):
                del held[version]

    def add(self, piece: AdapterPiece) -> None:
        """A version can be used after the piece that ends it. A piece may come twice."""
        sockets, sites = self._layout
        if piece.ends:
            updates = defaultdict(list)
            for (product, _), update in self._arriving.pop(piece.version, {}).items():
                updates[product].append(update)
            indexed = self._blend.index([updates.get(product, []) for product in range(len(sockets))])
            self._whole[piece.version] = _Adapter(updates, indexed)
            return
        target, cut, product, column = sites[piece.layer, piece.path]
        a, b = (torch.frombuffer(bytearray(each), dtype=torch.float32) for each in (piece.a, piece.b))
        a = a.view(-1, target.inputs)
        a, b = target.share(a, b.view(target.outputs, len(a)), cut)  # kernels check no bounds, but views do
        a, b = (self._blend.place(each, self._stage.arithmetic) for each in (a, b.T))
        self._arriving[piece.version][product, column] = LowRank(a, b, column)

    @contextmanager
    def applied(self, versions: Sequence[str], batch: Batch) -> Iterator[None]:
        """Meanwhile the stage runs this batch with a version for each sequence, or "" for none."""
        if len(versions) != len(batch.counts):
            raise BadInput("a step with adapters needs a version for each of its sequences")
        numbers = {version: number for number, version in enumerate(dict.fromkeys(filter(None, versions)))}
        if lacking := numbers.keys() - self._whole.keys():
            raise Outdated(f"the adapter {min(lacking)!r:.80} is not here")
        adapters = [self._whole[version] for version in numbers]
        owners = np.array([numbers.get(version, -1) for version in versions], np.int64).repeat(batch.counts)
        blend = self._blend([each.indexed for each in adapters], owners, self._stage.arithmetic.device)
        sockets, _ = self._layout
        plain = {number: sockets[number].product for adapter in adapters for number in adapter.updates}
        try:
            for number, product in plain.items():
                sockets[number].product = partial(_adapted, product, blend, number)
            yield
        finally:
            for number, product in plain.items():
                sockets[number].product = product

    @cached_property
    def _layout(self) -> tuple[list[Socket], dict[tuple[int, str], _Site]]:
        """The stage's products, and its projections by their layer and path."""
        stage, targets = self._stage, find_targets(self._stage.architecture)
        sockets, sites = list[Socket](), {}
        for index in stage.layers.indices:
            cuts = stage.share.cuts(layer := stage.architecture.layers[index])
            for paths, socket in stage.sockets(index).items():
                column = 0
                for path in paths:
                    target, cut = targets[f"{layer}.{path}"], cuts.get(f"{path}.weight")
                    sites[index, path] = _Site(target, cut, len(sockets), column)
                    column += target.held_outputs(cut)
                sockets.append(socket)
        return sockets, sites


def _adapted(product: Product, blend: Blend, number: int, x: Rows) -> Rows:
    blend.add(number, out := product(x), x)
    return out
