"""Measures an executor's links for as long as it is told to: round trip, jitter and bandwidth."""

import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import pairwise

import grpc

from din.transport.certificates import Identity
from din.transport.channels import open_channel
from din.transport.din_pb2 import LinkMeasure, Peer, Probe
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.pacing import Pacer

INTERVAL_SECONDS = 1.0
TIMEOUT_SECONDS = 4.0  # a link that is silent for longer is reported with this round trip
ROUND_TRIPS = 5  # whose median is reported
JITTER_TRIPS = 16
BANDWIDTH_SECONDS = 60.0
BANDWIDTHS = 3  # whose best is reported, since other traffic only ever lowers one
# Each load doubles the last, as TCP's window does, until one occupies the link for this long.
LOADS = [1 << power for power in range(13, 21)]
LOAD_SECONDS = 0.05


class LinkMeter:
    def __init__(self, scheduler: str, pacer: Pacer, report: Callable[[LinkMeasure], None]) -> None:
        self._scheduler = scheduler
        self._pacer = pacer
        self._report = report
        self._stops: dict[tuple[str, str], threading.Event] = {}
        self._lock = threading.Lock()

    def measure(self, peers: Iterable[Peer]) -> None:
        """These and no others. One without an address is the scheduler."""
        wanted = {(peer.node_id, peer.address or self._scheduler) for peer in peers}
        with self._lock:
            for key in self._stops.keys() - wanted:
                self._stops.pop(key).set()
            for key in wanted - self._stops.keys():
                self._stops[key] = threading.Event()
                threading.Thread(target=self._run, args=(*key, self._stops[key]), daemon=True).start()

    def _run(self, node_id: str, address: str, stop: threading.Event) -> None:
        gauge = _Gauge()
        while not stop.is_set():
            try:
                # A new channel after each failure, since the identity may have been renewed.
                with open_channel(address) as channel:
                    echo = InferenceServiceStub(channel).Echo
                    echo(Probe(), timeout=TIMEOUT_SECONDS)  # connects
                    while not stop.is_set():
                        gauge.sample(echo, with_bandwidth=bool(node_id))  # the scheduler gets no activations
                        self._pacer.set_rate(address, (measure := gauge.read(node_id)).bytes_per_second)
                        self._report(measure)
                        stop.wait(INTERVAL_SECONDS)
            except grpc.RpcError as error:
                if node_id and error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                    self._report(LinkMeasure(node_id=node_id, round_trip_ms=1000 * TIMEOUT_SECONDS))
                stop.wait(INTERVAL_SECONDS)
        self._pacer.set_rate(address, 0)


def measure_once(address: str, identity: Identity) -> LinkMeasure:
    gauge = _Gauge()
    with open_channel(address, identity) as channel:
        echo = InferenceServiceStub(channel).Echo
        echo(Probe(), timeout=TIMEOUT_SECONDS)  # connects
        for _ in range(ROUND_TRIPS):
            gauge.sample(echo, with_bandwidth=True)
    return gauge.read("")


class _Gauge:
    def __init__(self) -> None:
        self._trips: deque[float] = deque(maxlen=JITTER_TRIPS)
        self._rates: deque[float] = deque(maxlen=BANDWIDTHS)
        self._rate_is_due = 0.0

    def sample(self, echo: Callable[..., object], with_bandwidth: bool) -> None:
        self._trips.append(_timed(echo, 0))
        if with_bandwidth and time.monotonic() >= self._rate_is_due:
            # The first few follow one another, so that one bad figure does not last.
            self._rate_is_due = time.monotonic() + BANDWIDTH_SECONDS * (len(self._rates) + 1 >= BANDWIDTHS)
            self._rates.append(self._bandwidth(echo))

    def read(self, node_id: str) -> LinkMeasure:
        changes = [abs(later - earlier) for earlier, later in pairwise(self._trips)]
        return LinkMeasure(
            node_id=node_id,
            round_trip_ms=1000 * statistics.median_low(list(self._trips)[-ROUND_TRIPS:]),
            jitter_ms=1000 * statistics.fmean(changes or [0]),
            bytes_per_second=max(self._rates, default=0),
        )

    def _bandwidth(self, echo: Callable[..., object]) -> float:
        empty = min(list(self._trips)[-ROUND_TRIPS:])
        for size in LOADS:
            if _timed(echo, size) - empty > LOAD_SECONDS or size == LOADS[-1]:
                # Again, since the first may only have been opening the windows.
                seconds = _timed(echo, size) - empty
                if seconds > LOAD_SECONDS:
                    break
        return size / max(seconds, 1e-3)


def _timed(echo: Callable[..., object], size: int) -> float:
    probe, began = Probe(load=bytes(size)), time.perf_counter()
    echo(probe, timeout=TIMEOUT_SECONDS)
    return time.perf_counter() - began
