"""What /metrics shows of learning. Nothing in it names a tenant."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge

from din.access.learning.tenant import Tenant


class Meters:
    def __init__(self, registry: CollectorRegistry, tenants: Callable[[], Iterable[Tenant]]) -> None:
        self.offered = Counter(
            "din_learning_offered",
            "Passed requests and corrections, by their fate",
            ["fate"],
            registry=registry,
        )
        self.rounds = Counter("din_learning_rounds", "Ended rounds", ["outcome"], registry=registry)

        def total(name: str, meaning: str, count: Callable[[Tenant], int]) -> None:
            Gauge(name, meaning, registry=registry).set_function(lambda: sum(map(count, list(tenants()))))

        total("din_learning_examples", "Examples in store", lambda each: len(each.cases.index))
        total("din_learning_adapters", "Tenants with an adapter in use", lambda each: bool(each.adapter()))
        total(
            "din_learning_rounds_running",
            "Rounds that have not ended",
            lambda each: bool(each.history and each.history.running),
        )
