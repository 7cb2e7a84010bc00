"""Records in Valkey. They are sealed as blocks are, but never expire and do not count towards the size."""

from collections.abc import Sequence

from din.state.blocks import NONCE_BYTES, Sealer
from din.state.records import Record
from din.state.valkey_link import ValkeyLink
from din.transport.din_pb2 import StoreTerms

# The version is the seal's nonce. A key of another type counts as absent, as it does for MGET.
_SWAP = f"""#!lua flags=allow-oom
local version = server.pcall('GETRANGE', KEYS[1], 0, {NONCE_BYTES - 1})
if (type(version) == 'string' and version or '') ~= ARGV[1] then return 0 end
server.call('SET', KEYS[1], ARGV[2])
return 1
"""


class ValkeyRecords:
    def __init__(self, terms: StoreTerms) -> None:
        self._link = ValkeyLink(terms)
        self._sealer = Sealer(terms.secret, "records")

    def read(self, names: Sequence[str], seconds: float) -> list[Record]:
        if not names:
            return []
        [found] = self._link.send([("MGET", *map(self._key, names))], seconds)
        return [
            Record(self._sealer.open(name.encode(), 0, sealed), sealed[:NONCE_BYTES]) if sealed else Record()
            for name, sealed in zip(names, found, strict=True)
        ]

    def swap(self, name: str, version: bytes, value: bytes, seconds: float) -> bool:
        sealed = self._sealer.seal(name.encode(), 0, value)
        [swapped] = self._link.send([("EVAL", _SWAP, 1, self._key(name), version, sealed)], seconds)
        return bool(swapped)

    def close(self) -> None:
        self._link.close()

    def _key(self, name: str) -> bytes:
        return self._link.prefix + b"record:" + self._sealer.key(name.encode(), 0)
