"""The store that outlives a scheduler. It keeps its own bound, so the server may hold other data too.

Each block is a key of its own. Beside them is an index of what each costs and when it was used. A script
brings the index into line with the blocks that a call names, and then drops the oldest. It trusts only the
blocks, so whatever the server evicts or forgets, the index mends. No block's bytes pass through Lua.
"""

from collections.abc import Mapping, Sequence

from din.state.valkey_link import Command, ValkeyLink
from din.transport.din_pb2 import StoreTerms

UNUSED_SECONDS = 24 * 3600  # after which the server drops a block

# It runs on a full server too, where blocks are still to be read and dropped.
_SETTLE = """#!lua flags=allow-oom
local order, costs = KEYS[1], KEYS[2]
local size, seconds, pattern = tonumber(ARGV[1]), ARGV[2], ARGV[3]

-- Beside a field for each block, costs has three of its own. If either key was evicted, start again.
if server.call('HLEN', costs) ~= server.call('ZCARD', order) + 3 then
  server.call('UNLINK', order, costs)
  server.call('HSET', costs, 'used', 0, 'clock', 0, 'cursor', 0)
end
local used, clock, cursor = unpack(server.call('HMGET', costs, 'used', 'clock', 'cursor'))
used, clock = tonumber(used), tonumber(clock)

local function forget(block)
  used = used - (server.call('HGET', costs, block) or 0)
  server.call('HDEL', costs, block)
  server.call('ZREM', order, block)
end

local function count(block, time)
  forget(block)
  local length = server.call('STRLEN', block)
  if length == 0 then return 0 end
  -- The allocator has four sizes between powers of two, and the key and the index take some 500 bytes.
  local step = 2 ^ (select(2, math.frexp(length + 16)) - 3)
  local cost = math.ceil((length + 16) / step) * step + 500
  if cost > size then
    server.call('DEL', block)
    return 0
  end
  used = used + cost
  server.call('HSET', costs, block, cost)
  server.call('ZADD', order, time, block)
  return 1
end

local found = {}
for i = 3, #KEYS do
  clock = clock + 1
  found[i - 2] = count(KEYS[i], clock)
  server.call('EXPIRE', KEYS[i], seconds)
end

-- A new index looks for the blocks that the one before knew, a little in each call.
if cursor ~= '' then
  local scan = server.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 2000)
  cursor = scan[1] == '0' and '' or scan[1]
  for _, block in ipairs(scan[2]) do
    if server.call('HEXISTS', costs, block) == 0 then count(block, 0) end
  end
end

while used > size do
  local oldest = server.call('ZRANGE', order, 0, 0)[1]
  forget(oldest)
  server.call('DEL', oldest)
end

server.call('HSET', costs, 'used', used, 'clock', clock, 'cursor', cursor)
server.call('EXPIRE', order, seconds)
server.call('EXPIRE', costs, seconds)
return found
"""


class ValkeyBlocks:
    def __init__(self, terms: StoreTerms) -> None:
        self._link = ValkeyLink(terms)
        self._size = terms.size
        self._index = (self._link.prefix + b"order", self._link.prefix + b"costs")
        self._prefix = self._link.prefix + b"block:"

    def get(self, keys: Sequence[bytes], seconds: float) -> list[bytes | None]:
        if not keys:
            return []
        blocks, _ = self._link.send([("MGET", *self._named(keys)), self._settle(keys)], seconds)
        return [block or None for block in blocks]

    def touch(self, keys: Sequence[bytes], seconds: float) -> list[bool]:
        [found] = self._link.send([self._settle(keys)], seconds)
        return [bool(each) for each in found]

    def put(self, blocks: Mapping[bytes, bytes], seconds: float) -> None:
        writes: list[Command] = [
            ("SET", self._prefix + key, block, "NX", "EX", UNUSED_SECONDS)
            for key, block in blocks.items()
            if block
        ]
        self._link.send_as_one([*writes, self._settle(list(blocks))], seconds)

    def discard(self, keys: Sequence[bytes], seconds: float) -> None:
        if keys:
            self._link.send([("DEL", *self._named(keys)), self._settle(keys)], seconds)

    def close(self) -> None:
        self._link.close()

    def _named(self, keys: Sequence[bytes]) -> list[bytes]:
        return [self._prefix + key for key in keys]

    def _settle(self, keys: Sequence[bytes]) -> Command:
        named = (*self._index, *self._named(keys))
        return ("EVAL", _SETTLE, len(named), *named, self._size, UNUSED_SECONDS, self._prefix + b"*")
