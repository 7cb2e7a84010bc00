"""Metrics of the open model's requests, KV and links."""

import time
from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from din.access.admission import Visit
from din.access.keys import Usage
from din.access.telemetry.stage_metrics import StageMetrics, histogram
from din.scheduling.following.meter import BOUNDS, Durations, Meter
from din.scheduling.network import Network


class Metrics(Collector):
    def __init__(self, network: Network) -> None:
        self._network = network
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._tokens = Counter("din_tokens", "Tokens of ended requests", ["kind"], registry=self.registry)
        for kind in ("prompt", "cached", "completion"):
            self._tokens.labels(kind)
        meter, self._first_token = Meter(*network.engines.values()), Durations()
        self.latencies = self._first_token, meter.gaps
        self.registry.register(StageMetrics(network, meter))
        times = partial(Histogram, buckets=BOUNDS, registry=self.registry)
        self._queued = times("din_queue_seconds", "From a request to its first step")
        self._whole = times("din_answer_seconds", "From a request to the end of its answer")

    def note_first_token(self, visit: Visit) -> None:
        self._first_token.observe(time.monotonic() - visit.arrived)

    def count(self, visit: Visit, status: int, usage: Usage) -> None:
        if visit.journey.began:
            self._queued.observe(visit.journey.began - visit.arrived)
        if usage.prompt_tokens:
            self._tokens.labels("prompt").inc(usage.prompt_tokens)
            self._tokens.labels("cached").inc(usage.cached_tokens)
            self._tokens.labels("completion").inc(usage.completion_tokens)
            if status == 200:
                self._whole.observe(time.monotonic() - visit.arrived)

    def collect(self) -> Iterator[Metric]:
        batcher = self._network.engine.batcher
        running, (first_token, gaps) = len(batcher.running), self.latencies
        yield histogram("din_time_to_first_token_seconds", "From a request to its first token", first_token)
        yield histogram("din_time_between_tokens_seconds", "From a token to the next", gaps)
        yield GaugeMetricFamily("din_requests_running", "Requests that have a route", running)
        yield GaugeMetricFamily(
            "din_requests_waiting", "Requests that have none", len(batcher.requests) - running
        )
        yield CounterMetricFamily("din_preemptions", "Requests that gave up their KV", batcher.preemptions)
        yield CounterMetricFamily("din_guesses", "Tokens guessed by speculation", batcher.guessing.made)
        yield CounterMetricFamily("din_right_guesses", "Those that were right", batcher.guessing.right)
        used = GaugeMetricFamily("din_kv_pages_used", "KV pages in use", labels=["executor"])
        size = GaugeMetricFamily("din_kv_pages", "KV pages in all", labels=["executor"])
        computed = CounterMetricFamily(
            "din_computed_tokens", "Tokens run through its layers", labels=["executor"]
        )
        for replica in self._network.replicas():
            used.add_metric([replica.name], replica.pool.size - replica.pool.free)
            size.add_metric([replica.name], replica.pool.size)
            computed.add_metric([replica.name], replica.computed_tokens)
        yield from (used, size, computed)
        yield from self._links()

    def _links(self) -> Iterator[Metric]:
        gauge = partial(GaugeMetricFamily, labels=["sender", "receiver"])
        trips = gauge("din_link_round_trip_seconds", "The median of a link's last round trips")
        jitters = gauge("din_link_jitter_seconds", "How much one round trip differs from the last")
        rates = gauge("din_link_bytes_per_second", "A link's bandwidth")
        degraded = gauge("din_link_degraded", "1 while a link is much worse than it was")
        for (sender, receiver), link in self._network.links.items():
            ends = [sender, receiver or "scheduler"]
            trips.add_metric(ends, link.measure.round_trip_ms / 1000)
            jitters.add_metric(ends, link.measure.jitter_ms / 1000)
            degraded.add_metric(ends, link.degraded)
            if link.measure.bytes_per_second:
                rates.add_metric(ends, link.measure.bytes_per_second)
        yield from (trips, jitters, rates, degraded)
