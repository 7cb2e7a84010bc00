"""The store that needs no service: the scheduler's memory, which executors reach by gRPC."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import grpc

from din.state.blocks import StoreError
from din.transport import din_pb2_grpc
from din.transport.channels import open_channel
from din.transport.din_pb2 import BlockKeys, Blocks, Found, Receipt

# What a dictionary and two objects' headers add to a block.
ENTRY_BYTES = 200


class EmbeddedBlocks(din_pb2_grpc.BlockStoreServicer):
    def __init__(self, size: int) -> None:
        self.used = 0
        self._size = size
        self._blocks: OrderedDict[bytes, bytes] = OrderedDict()  # the longest unused first

    def __contains__(self, key: bytes) -> bool:
        return key in self._blocks

    async def Get(self, request: BlockKeys, context: object) -> Blocks:
        return Blocks(values=[self._use(key) for key in request.keys])

    async def Touch(self, request: BlockKeys, context: object) -> Found:
        return Found(found=[bool(self._use(key)) for key in request.keys])

    async def Put(self, request: Blocks, context: object) -> Receipt:
        for key, block in zip(request.keys, request.values, strict=False):
            if block and not self._use(key):
                self._blocks[key] = block
                self.used += len(block) + ENTRY_BYTES
        while self.used > self._size:
            self._drop(next(iter(self._blocks)))
        return Receipt()

    async def Discard(self, request: BlockKeys, context: object) -> Receipt:
        for key in self._blocks.keys() & request.keys:
            self._drop(key)
        return Receipt()

    def _use(self, key: bytes) -> bytes:
        if block := self._blocks.get(key, b""):
            self._blocks.move_to_end(key)
        return block

    def _drop(self, key: bytes) -> None:
        self.used -= len(self._blocks.pop(key)) + ENTRY_BYTES


class SchedulersBlocks:
    """An executor's side of it."""

    def __init__(self, scheduler: str) -> None:
        self._channel = open_channel(scheduler)
        self._stub = din_pb2_grpc.BlockStoreStub(self._channel)

    def get(self, keys: Sequence[bytes], seconds: float) -> list[bytes | None]:
        with _store_errors():
            return [block or None for block in self._stub.Get(BlockKeys(keys=keys), timeout=seconds).values]

    def touch(self, keys: Sequence[bytes], seconds: float) -> list[bool]:
        with _store_errors():
            return list(self._stub.Touch(BlockKeys(keys=keys), timeout=seconds).found)

    def put(self, blocks: Mapping[bytes, bytes], seconds: float) -> None:
        with _store_errors():
            self._stub.Put(Blocks(keys=blocks, values=blocks.values()), timeout=seconds)

    def discard(self, keys: Sequence[bytes], seconds: float) -> None:
        with _store_errors():
            self._stub.Discard(BlockKeys(keys=keys), timeout=seconds)

    def close(self) -> None:
        self._channel.close()


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise StoreError(f"the scheduler's store answered {error.code().name}") from None
