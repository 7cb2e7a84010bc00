"""Each key's usage, through restarts, outages and lost replies."""

import asyncio
import json
import random

import pytest

from din.access import ledger as module
from din.access.keys import Usage
from din.access.ledger import RUNS_REMEMBERED, Ledger
from din.spec.state import SECRET_VARIABLE
from din.state.blocks import StoreError
from din.state.records import EmbeddedRecords, update
from tests.state.stores import PATIENCE
from tests.support.http import call
from tests.support.network import Network


def used(requests):
    return Usage(requests, 7 * requests, 3 * requests, 5 * requests)


class Unreliable(EmbeddedRecords):
    """Each call takes the next of `faults`, while there are any."""

    def __init__(self, faults=()):
        super().__init__()
        self.faults, self.writes, self._delayed = list(faults), 0, []

    def read(self, names, seconds):
        if self._fault() == "away":
            raise StoreError("away")
        return super().read(names, seconds)

    def swap(self, *arguments):
        self.writes += 1
        if (fault := self._fault()) == "late":
            self._delayed.append(arguments)
        elif fault != "away":
            if self._delayed:
                super().swap(*self._delayed.pop(0))
            swapped = super().swap(*arguments)
        if fault:
            raise StoreError(fault)
        return swapped

    def _fault(self):
        return self.faults.pop(0) if self.faults else None


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(module, "SAVE_AFTER_SECONDS", 0)
    return asyncio.run


async def settled():
    """Returns only if nothing goes on ticking."""
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})


async def use(ledger, requests):
    for _ in range(requests):
        ledger.add("web", used(1))
    await settled()


async def stored(records):
    [total], _ = await Ledger(records).totals(["web"])
    return total


def test_many_requests_make_one_write(run):
    run(use(Ledger(records := Unreliable()), 100))
    assert (records.writes, run(stored(records))) == (1, used(100))


@pytest.mark.parametrize("seed", range(5))
def test_racing_schedulers_count_everything_once_whatever_is_lost_or_late(run, seed):
    chance = random.Random(seed)
    records = Unreliable(chance.choices([None, "away", "reply lost", "late"], [4, 1, 1, 1], k=150))

    async def serve():
        ledgers = [Ledger(records) for _ in range(3)]
        for number in range(90):
            chance.choice(ledgers).add("web", used(1))
            await (asyncio.sleep(0) if number % 3 else settled())
        await settled()

    run(serve())
    assert not records.faults
    assert run(stored(records)) == used(90)


def test_a_store_out_of_reach_is_admitted_and_the_last_total_shown(run, caplog):
    ledger = Ledger(records := Unreliable())

    async def serve():
        await use(Ledger(records), 5)
        assert await ledger.totals(["web", "unused"]) == ([used(5), Usage()], False)
        records.faults = ["away"] * 2
        module.SAVE_AFTER_SECONDS = PATIENCE
        ledger.add("web", used(1))
        assert await ledger.totals(["web"]) == ([used(6)], True)
        await ledger.close()

    run(serve())
    assert "usage of 1 keys may be lost" in caplog.text


@pytest.mark.parametrize("damaged", [b"", b"{", b'{"total": []}'])
def test_running_schedulers_restore_a_record_that_is_lost(run, damaged):
    records = EmbeddedRecords()
    gone, first, second = (Ledger(records) for _ in range(3))
    for ledger, requests in [(gone, 100), (first, 10), (second, 20)]:
        run(use(ledger, requests))
    update(records, "usage/web", lambda _: damaged, PATIENCE)
    run(use(first, 1))
    run(second.close())
    assert run(stored(records)) == used(131)


def test_a_record_stays_small_and_a_run_that_it_forgot_is_not_counted_twice(run):
    records = EmbeddedRecords()
    run(use(lasting := Ledger(records), 10))
    for _ in range(RUNS_REMEMBERED):
        run(use(Ledger(records), 1))
    run(use(lasting, 1))
    assert run(stored(records)) == used(11 + RUNS_REMEMBERED)
    assert len(json.loads(records.read(["usage/web"], PATIENCE)[0].value)["shares"]) == RUNS_REMEMBERED


def test_usage_outlives_a_scheduler_and_no_request_waits_for_valkey(checkpoint, server, monkeypatch):
    monkeypatch.setenv(SECRET_VARIABLE, "secret")
    monkeypatch.setattr(module, "CALL_SECONDS", PATIENCE)
    monkeypatch.setattr(module, "SAVE_AFTER_SECONDS", PATIENCE)  # so it is stopping that saves
    with Network(checkpoint(), state={"valkey": {"address": server.address}}) as network:
        with server.frozen():
            assert call(f"{network.url}/detokenize", {"tokens": [5]}).status == 200
        network.stop_scheduler()
        network.start_scheduler()
        listed = json.loads(call(f"{network.url}/admin/keys").text)
    assert (listed["data"][0]["usage"]["requests"], listed["stale"]) == (1, False)
