"""Keeps prompts and KV from filling a slow link's queue while tokens are being decoded across it.

A connection of its own gets decoding past the sender's queue. It would still wait in the router's.
"""

import math
import threading
import time

from din.transport.steps import PIECE_BYTES

BULK_SHARE = 0.85  # of the measured bandwidth
PIECE_SECONDS = 0.005
LEAST_PIECE_BYTES = 4096
DECODING_SECONDS = 2.0  # after the last urgent step, for which another is expected


class Pacer:
    """One for an executor, whose links to other sites mostly share a bottleneck."""

    def __init__(self) -> None:
        self._rates: dict[str, float] = {}
        self._decoding_until = 0.0
        self._free_at = 0.0
        self._lock = threading.Lock()

    def set_rate(self, address: str, bytes_per_second: float) -> None:
        if bytes_per_second:
            self._rates[address] = BULK_SHARE * bytes_per_second
        else:
            self._rates.pop(address, None)

    def note_decoding(self) -> None:
        self._decoding_until = time.monotonic() + DECODING_SECONDS

    def set_decoding(self, is_decoding: bool) -> None:
        """Until further notice, for a sender that has no urgent steps of its own to go by."""
        self._decoding_until = math.inf if is_decoding else 0

    def piece_bytes(self, address: str) -> int:
        if rate := self._rates.get(address):
            return min(PIECE_BYTES, max(LEAST_PIECE_BYTES, int(rate * PIECE_SECONDS)))
        return PIECE_BYTES

    def wait(self, address: str, size: int) -> None:
        """Until so many bytes of bulk may go."""
        if (rate := self._rates.get(address)) and (now := time.monotonic()) < self._decoding_until:
            with self._lock:
                # A late wake-up may be made up for, by one piece at the most.
                start = max(self._free_at, now - PIECE_SECONDS)
                self._free_at = start + size / rate
            time.sleep(max(0, start - now))
