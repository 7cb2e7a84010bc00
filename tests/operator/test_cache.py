import asyncio
from types import SimpleNamespace

from din_operator.cache import Cache, FamilyKey
from din_operator.kinds import POD

KEY = FamilyKey("default", "chat")


def pod(name, version=1):
    metadata = {"name": name, "uid": name, "namespace": "default", "labels": {"din.dev/network": "chat"}}
    return POD.header | {"metadata": metadata | {"resourceVersion": str(version)}}


def test_a_deletion_that_the_watch_missed_is_found_and_a_newcomer_is_kept():
    index = {KEY: [pod("kept"), pod("missed")]}
    cache = Cache(index)

    async def list_all(kind, _):
        if kind != POD:
            return []
        index[KEY].append(pod("newcomer"))  # made just after the list was taken
        return [pod("kept")]

    asyncio.run(cache.drop_vanished(SimpleNamespace(list_all=list_all)))
    assert cache.family(KEY).pods == [pod("kept"), pod("newcomer")]


def test_a_write_is_waited_for_until_the_watch_brings_it():
    async def story():
        index = {KEY: [pod("a", version=9)]}
        waiting = asyncio.create_task(Cache(index).catch_up(pod("a", version=10)))
        await asyncio.sleep(0.05)
        assert not waiting.done()
        index[KEY] = [pod("a", version=10)]
        await asyncio.wait_for(waiting, 60)

    asyncio.run(story())
