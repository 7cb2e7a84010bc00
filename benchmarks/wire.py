"""The process that carries IP packets between the sites of `wan.py`, since a kernel may lack netem.

Each site's router has a TUN device without offloads, so a packet here is at most one MTU long.
"""

import heapq
import itertools
import json
import os
import random
import select
import socket
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress

PUBLIC = bytes([198, 18])  # a site's number comes next


class Direction:
    def __init__(self, round_trip_ms=0, jitter_ms=0, loss=0, mbit_per_second=None, queue_ms=100, seed=0):
        self.round_trip_ms, self.jitter_ms, self.loss = round_trip_ms, jitter_ms, loss
        self.mbit_per_second, self.queue_ms = mbit_per_second, queue_ms
        self.is_cut = False
        self.counts = Counter()
        self._random = random.Random(seed)
        self._sent = self._arrived = 0.0  # when the latest packet has

    def arrival(self, packet, now):
        """None if it never arrives."""
        start = max(now, self._sent)
        if self.is_cut or start - now > self.queue_ms / 1000 or self._random.random() < self.loss:
            self.counts["lost"] += 1
            return None
        self._sent = start + (len(packet) * 8e-6 / self.mbit_per_second if self.mbit_per_second else 0)
        delay = self.round_trip_ms / 2 + self._random.random() * self.jitter_ms
        self._arrived = max(self._arrived, self._sent + delay / 1000)
        self.counts["packets"] += 1
        self.counts["bytes"] += len(packet)
        self.counts[f"dscp {packet[1] >> 2}"] += len(packet)
        return self._arrived


def carry(control):
    seeds = itertools.count()
    directions = defaultdict(lambda: Direction(seed=next(seeds)))
    devices, sites, flying, order = {}, {}, [], itertools.count()
    while True:
        wait = max(0, flying[0][0] - time.monotonic()) if flying else None
        for ready in select.select([control, *sites], [], [], wait)[0]:
            if ready is control:
                message, passed, *_ = socket.recv_fds(control, 4096, 1)
                if not message:
                    return
                asked, answer = json.loads(message), None
                if passed:
                    devices[asked], sites[passed[0]] = passed[0], asked
                else:
                    direction = directions[tuple(asked["between"])]
                    vars(direction).update(asked["settings"])
                    answer = direction.counts
                control.send(json.dumps(answer).encode())
                continue
            packet = os.read(ready, 2048)
            if packet[0] >> 4 == 4 and packet[16:18] == PUBLIC and (to := packet[18]) in devices:
                at = directions[sites[ready], to].arrival(packet, time.monotonic())
                if at is not None:
                    heapq.heappush(flying, (at, next(order), devices[to], packet))
        while flying and flying[0][0] <= time.monotonic():
            with suppress(OSError):  # its site has gone
                os.write(*heapq.heappop(flying)[2:])


if __name__ == "__main__":
    carry(socket.socket(fileno=int(sys.argv[1])))
