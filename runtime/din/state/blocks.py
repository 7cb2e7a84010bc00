"""A block is one layer's KV for one page of tokens. It never changes, and only its own prompt opens it.

A page's name is a hash of its tenant, its adapter and all the tokens up to its end. From that name, the model
and the network's secret come both the key that a block is stored under and the key that it is encrypted with.
So a store learns nothing of a prompt, and a block that was damaged, swapped or forged does not open.
"""

import hashlib
import os
from collections.abc import Buffer, Mapping, Sequence
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

KEY_BYTES = 16
NONCE_BYTES = 12
SEAL_BYTES = NONCE_BYTES + 16  # what a block has beyond its KV


class StoreError(Exception):
    """The store is too slow, cannot be reached or refuses. The message holds no password."""


class BlockStore(Protocol):
    """When full, it drops the blocks that were used longest ago. Safe to share between threads.

    Every call raises `StoreError` rather than take much longer than `seconds`.
    """

    def get(self, keys: Sequence[bytes], seconds: float) -> list[bytes | None]: ...

    def touch(self, keys: Sequence[bytes], seconds: float) -> list[bool]:
        """Which are there. They count as used, in this order."""

    def put(self, blocks: Mapping[bytes, bytes], seconds: float) -> None:
        """A key that is there already keeps its block."""

    def discard(self, keys: Sequence[bytes], seconds: float) -> None: ...

    def close(self) -> None: ...


class Sealer:
    def __init__(self, secret: bytes, fingerprint: str) -> None:
        """The fingerprint stands for the model's revision, dtype and quantization."""
        self._root = hashlib.blake2b(fingerprint.encode(), key=secret).digest()

    def key(self, page: bytes, layer: int) -> bytes:
        return self._derive(b"name", page, layer, KEY_BYTES)

    def seal(self, page: bytes, layer: int, kv: Buffer) -> bytes:
        nonce = os.urandom(NONCE_BYTES)  # two kinds of processor may compute one block differently
        return nonce + self._cipher(page, layer).encrypt(nonce, memoryview(kv).cast("B"), None)

    def open(self, page: bytes, layer: int, block: bytes) -> bytes | None:
        if len(block) < SEAL_BYTES:
            return None
        try:
            return self._cipher(page, layer).decrypt(
                block[:NONCE_BYTES], memoryview(block)[NONCE_BYTES:], None
            )
        except InvalidTag:
            return None

    def _cipher(self, page: bytes, layer: int) -> AESGCM:
        return AESGCM(self._derive(b"seal", page, layer, 32))

    def _derive(self, purpose: bytes, page: bytes, layer: int, size: int) -> bytes:
        content = page + layer.to_bytes(4)
        return hashlib.blake2b(content, key=self._root, person=purpose, digest_size=size).digest()
