"""All of a scheduler's metrics, also before it has a model, and the port that serves nothing else."""

import asyncio
from collections.abc import Callable, Iterable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
    start_http_server,
)
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from din.errors import DinError

# A rate misses the first of a series that starts at 1.
USUAL_STATUSES = (200, 429, 500, 503)


class Exposition:
    """Make it on the event loop. Figures are read there, and turned into text on a thread."""

    def __init__(self, is_serving: Callable[[], bool], of_model: Callable[[], Collector | None]) -> None:
        """`of_model` gives None until this scheduler leads."""
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._of_model, self._loop = of_model, asyncio.get_running_loop()
        self._own = own = CollectorRegistry()
        ProcessCollector(registry=own)
        Gauge("din_serving", "1 while /health is 200", registry=own).set_function(is_serving)
        leading = Gauge("din_leading", "0 while it opens its model or stands by", registry=own)
        leading.set_function(lambda: of_model() is not None)
        self.responses = Counter("din_responses", "Ended requests", ["status"], registry=own)
        for status in USUAL_STATUSES:
            self.responses.labels(status)

    async def render(self) -> bytes:
        families = await self._read()
        return await asyncio.to_thread(generate_latest, _Given(lambda: families))

    def listen(self, host: str, port: int) -> Callable[[], None]:
        """Without a key or TLS. Returns what closes the port."""
        registry = CollectorRegistry()
        registry.register(_Given(lambda: asyncio.run_coroutine_threadsafe(self._read(), self._loop).result()))
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise DinError(f"cannot serve metrics on port {port}: {error.strerror}") from None

        def close() -> None:
            server.shutdown()
            server.server_close()

        return close

    async def _read(self) -> list[Metric]:
        return [*self._own.collect(), *(model.collect() if (model := self._of_model()) else ())]


class _Given(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()
