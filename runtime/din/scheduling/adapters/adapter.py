"""One version of an adapter, in a file of its own that goes when the last reference to it does."""

import hashlib
import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import NamedTuple

from din.errors import DinError
from din.spec.layers import LayerRange
from din.transport.din_pb2 import AdapterPiece


class Place(NamedTuple):
    layer: int
    start: int
    size: int


class Adapter:
    def __init__(self, pieces: Iterable[AdapterPiece]) -> None:
        """Copies the pieces to the temporary folder, so it is not for the event loop."""
        self.size = 0  # in bytes
        self._places: list[Place] = []
        digest = hashlib.blake2b(digest_size=16)
        try:
            self._file = tempfile.TemporaryFile(prefix="din-adapter-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for piece in pieces:
                digest.update(data := piece.SerializeToString(deterministic=True))
                self._places.append(Place(piece.layer, self.size, len(data)))
                self.size += self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise DinError(f"cannot copy the adapter to the temporary folder: {error}") from None
        self.version = digest.hexdigest()  # equal for adapters that compute the same

    def places(self, layers: LayerRange) -> list[Place]:
        return [place for place in self._places if place.layer in layers.indices]

    def read(self, place: Place) -> AdapterPiece:
        piece = AdapterPiece.FromString(os.pread(self._file.fileno(), place.size, place.start))
        piece.version = self.version
        return piece
