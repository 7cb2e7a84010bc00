"""The operator's metrics. They name no namespace and no network, so they need no key."""

from collections.abc import Awaitable, Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from din_operator.cache import Cache, FamilyKey
from din_operator.kinds import GROUP, NETWORK, POD, label
from din_operator.names import COMPONENT_LABEL
from din_operator.reconcile import Target
from din_operator.work_queue import WorkQueue

BOUNDS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 25, 100)


def metered_passes(
    reconcile: Callable[[Target], Awaitable[float | None]], registry: CollectorRegistry
) -> WorkQueue[Target]:
    ProcessCollector(registry=registry)
    count = Counter("din_operator_reconciles", "Passes", ["kind"], registry=registry)
    errors = Counter("din_operator_reconcile_errors", "Passes that failed", ["kind"], registry=registry)
    seconds = Histogram(
        "din_operator_reconcile_seconds", "The time for a pass", ["kind"], buckets=BOUNDS, registry=registry
    )
    by_kind = {
        kind.name: (count.labels(kind.name), errors.labels(kind.name), seconds.labels(kind.name))
        for kind in (NETWORK, GROUP)
    }

    async def metered(target: Target) -> float | None:
        its_count, its_errors, its_seconds = by_kind[target.kind]
        its_count.inc()
        with its_errors.count_exceptions(), its_seconds.time():
            return await reconcile(target)

    passes = WorkQueue(metered)
    depth = Gauge("din_operator_queue_depth", "Objects whose pass is due or under way", registry=registry)
    depth.set_function(lambda: len(passes.unserved))
    return passes


def unstarted_counter(cache: Cache, registry: CollectorRegistry) -> Callable[[], None]:
    """To be called on the event loop, which changes the cache; scrapes are answered in another thread."""
    gauge = Gauge(
        "din_operator_unstarted_networks", "Networks with schedulers, of which none runs", registry=registry
    )

    def is_unstarted(key: FamilyKey) -> bool:
        pods = [pod for pod in cache.members(key, POD) if label(pod, COMPONENT_LABEL) == "scheduler"]
        return bool(pods) and not any(pod.get("status", {}).get("phase") == "Running" for pod in pods)

    def count() -> None:
        keys = (FamilyKey(each.metadata.namespace, each.metadata.name) for each in cache.networks())
        gauge.set(sum(map(is_unstarted, keys)))

    return count
