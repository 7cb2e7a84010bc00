"""The store that needs no service: the scheduler's memory, which executors reach by gRPC."""

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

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
            if not self._use(key) and 0 < len(block) <= self._size - ENTRY_BYTES:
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
    """An executor's side of it.

    A channel keeps the identity that it was opened with, and waits ever longer to reconnect. So one that has
    lost the scheduler is replaced, and one that has not is kept: its peer may not trust a newer identity yet.
    """

    def __init__(self, scheduler: str) -> None:
        self._scheduler = scheduler
        self._idle: list[grpc.Channel] = []  # each call has its own, so that none is closed under another
        self._closed = False
        self._lock = threading.Lock()

    def get(self, keys: Sequence[bytes], seconds: float) -> list[bytes | None]:
        return [block or None for block in self._call("Get", BlockKeys(keys=keys), seconds).values]

    def touch(self, keys: Sequence[bytes], seconds: float) -> list[bool]:
        return list(self._call("Touch", BlockKeys(keys=keys), seconds).found)

    def put(self, blocks: Mapping[bytes, bytes], seconds: float) -> None:
        self._call("Put", Blocks(keys=blocks, values=blocks.values()), seconds)

    def discard(self, keys: Sequence[bytes], seconds: float) -> None:
        self._call("Discard", BlockKeys(keys=keys), seconds)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()

    def _call(self, method: str, request: BlockKeys | Blocks, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        while True:
            with self._lock:
                if self._closed:
                    raise StoreError("the link to the scheduler's store is closed")
                used = self._idle.pop() if self._idle else None
            channel, is_lost = used or open_channel(self._scheduler), False
            try:
                call = getattr(din_pb2_grpc.BlockStoreStub(channel), method)
                return call(request, timeout=deadline - time.monotonic())
            except grpc.RpcError as error:
                is_lost = error.code() is grpc.StatusCode.UNAVAILABLE
                if not (is_lost and used):  # any of these calls is safe to repeat
                    raise StoreError(f"the scheduler's store answered {error.code().name}") from None
            finally:
                with self._lock:
                    if is_lost or self._closed:
                        channel.close()
                    else:
                        self._idle.append(channel)
