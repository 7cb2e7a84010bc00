"""Metrics of steps, executors and recoveries. Each scrape makes them anew, so none outlasts its executor."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from din.scheduling.following.meter import BOUNDS, Durations, Meter, Work
from din.scheduling.journey import Phase
from din.scheduling.network import Network

_BOUNDS = [*map(floatToGoString, BOUNDS), "+Inf"]


class StageMetrics(Collector):
    def __init__(self, network: Network, meter: Meter) -> None:
        self._network, self._meter = network, meter
        self._recoveries = Durations()
        network.recoveries.on_recovered.append(self._recoveries.observe)

    def collect(self) -> Iterator[Metric]:
        meter = self._meter
        yield _by_phase("din_step_seconds", "A step's trip through all its stages", meter.trips)
        yield _by_phase("din_step_transit_seconds", "The part of it on links and in queues", meter.transits)
        yield CounterMetricFamily("din_failed_steps", "Steps that raised an error", meter.failed_steps)
        yield CounterMetricFamily("din_breaker_trips", "Breakers that opened", meter.opened_breakers)
        losses = self._network.recoveries.losses
        yield CounterMetricFamily("din_lost_executors", "Executors lost while they served", losses)
        yield histogram("din_recovery_seconds", "From a loss until there was a route", self._recoveries)
        yield from self._executors()

    def _executors(self) -> Iterator[Metric]:
        labels = ["executor", "layers", "role", "site"]
        ready = GaugeMetricFamily("din_executor_ready", "1 once it serves, 0 while it loads", labels=labels)
        breakers = GaugeMetricFamily("din_breaker_open", "1 while its breaker is open", labels=["executor"])
        times = SummaryMetricFamily("din_stage_seconds", "Its time for a step", labels=["executor", "phase"])
        for name, member in self._network.registry.items():
            ready.add_metric([name, str(member.layers), member.role, member.site], member.replica is not None)
            if replica := member.replica:
                breakers.add_metric([name], replica.tripped)
                for phase in Phase:
                    work = self._meter.work[phase].get(replica) or Work()
                    times.add_metric([name, phase], work.steps, work.seconds)
        yield from (ready, breakers, times)


def histogram(name: str, meaning: str, durations: Durations) -> Metric:
    return HistogramMetricFamily(name, meaning, _buckets(durations), durations.seconds)


def _by_phase(name: str, meaning: str, durations: Mapping[Phase, Durations]) -> Metric:
    family = HistogramMetricFamily(name, meaning, labels=["phase"])
    for phase, each in durations.items():
        family.add_metric([phase], _buckets(each), each.seconds)
    return family


def _buckets(durations: Durations) -> list[tuple[str, float]]:
    return list(zip(_BOUNDS, accumulate(durations.counts), strict=True))
