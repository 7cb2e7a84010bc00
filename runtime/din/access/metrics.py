"""What /metrics shows."""

from collections.abc import Iterator
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from din.access.keys import Usage
from din.scheduling.network import Network


class Metrics(Collector):
    def __init__(self, network: Network) -> None:
        self._network = network
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._tokens = Counter("din_tokens", "Tokens of ended requests", ["kind"], registry=self.registry)
        self._responses = Counter("din_responses", "Ended requests", ["status"], registry=self.registry)
        self.first_token_seconds = Histogram(
            "din_time_to_first_token_seconds", "From a request to its first token", registry=self.registry
        )

    def count(self, status: int, usage: Usage) -> None:
        self._responses.labels(status).inc()
        if usage.prompt_tokens:
            self._tokens.labels("prompt").inc(usage.prompt_tokens)
            self._tokens.labels("cached").inc(usage.cached_tokens)
            self._tokens.labels("completion").inc(usage.completion_tokens)

    def render(self) -> bytes:
        return generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        batcher, traffic = self._network.engine.batcher, self._network.traffic
        running = len(batcher.running)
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
        for replica in traffic.replicas():
            used.add_metric([replica.name], replica.pool.size - replica.pool.free)
            size.add_metric([replica.name], replica.pool.size)
            computed.add_metric([replica.name], replica.computed_tokens)
        copied = CounterMetricFamily(
            "din_copied_tokens", "Tokens whose KV came from elsewhere", labels=["source"]
        )
        for origin, tokens in traffic.copied_tokens().items():
            copied.add_metric([origin], tokens)
        yield from (used, size, computed, copied)
        yield CounterMetricFamily(
            "din_saved_tokens", "Tokens whose KV went to the store", traffic.saver.tokens
        )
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
