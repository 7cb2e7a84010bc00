"""The order in which a scheduler's parts stop."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from din.access.learning.wiring import LearningService
from din.access.server import HttpOptions
from din.access.tuning.api import TuningApi
from din.cli.scheduler import Scheduler, SchedulerOptions
from din.errors import DinError
from din.state.storage import Storage
from tests.support.network import on_loop


def test_the_writers_stop_before_the_lease_is_released_even_if_one_fails(checkpoint, monkeypatch):
    order, lease = [], AsyncMock()

    def noting(stop, name, error=None):
        async def noted(self):
            await stop(self)
            order.append(name)
            if error:
                raise error

        return noted

    async def run(folder):
        async def keep():
            scheduler.stop()
            await asyncio.Future()

        scheduler = Scheduler(SchedulerOptions(str(folder), http=HttpOptions(port=0), lease="chat"))
        lease.keep.side_effect = keep
        await scheduler.run(lease)

    monkeypatch.setattr(LearningService, "stop", noting(LearningService.stop, "learning", DinError("stuck")))
    monkeypatch.setattr(TuningApi, "stop", noting(TuningApi.stop, "tuning"))
    monkeypatch.setattr(Storage, "close", lambda _: order.append("storage"))
    lease.release.side_effect = lambda: order.append("lease")
    with pytest.raises(DinError, match="stuck"):
        on_loop(run(checkpoint())).result()
    assert order == ["learning", "tuning", "lease", "storage"]
