"""Metrics of the KV that is copied, and so not computed."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from din.scheduling.copying.traffic import Traffic


class CopyMetrics(Collector):
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic

    def collect(self) -> Iterator[Metric]:
        copied = CounterMetricFamily(
            "din_copied_tokens", "Tokens whose KV came from elsewhere", labels=["source"]
        )
        for origin, tokens in self._traffic.copied_tokens().items():
            copied.add_metric([origin], tokens)
        yield copied
        yield CounterMetricFamily(
            "din_saved_tokens", "Tokens whose KV went to the store", self._traffic.saver.tokens
        )
