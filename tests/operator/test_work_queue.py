import asyncio

from din_operator.work_queue import WorkQueue


async def settled():
    """Counts turns of the loop, since a stalled machine may fit none into a sleep."""
    for _ in range(20):
        await asyncio.sleep(0.001)


def test_events_during_a_pass_ask_for_one_more_pass():
    async def story():
        passes, release = [], asyncio.Event()

        async def work(key):
            passes.append(key)
            await release.wait()

        queue = WorkQueue(work)
        queue.add("a")
        await settled()
        for key in "aaab":
            queue.add(key)
        await settled()
        assert passes == ["a", "b"]
        release.set()
        await settled()
        assert passes == ["a", "b", "a"]

    asyncio.run(story())


def test_a_failed_pass_is_retried_ever_later_and_a_good_one_resyncs(caplog):
    async def story():
        outcomes, done = [OSError("away"), OSError("away"), 0.01, OSError("away")], asyncio.Event()

        async def work(_):
            if not outcomes:
                return done.set()
            if isinstance(outcome := outcomes.pop(0), Exception):
                raise outcome
            return outcome

        queue = WorkQueue(work, first_backoff=0.01)
        queue.add("a")
        await asyncio.wait_for(done.wait(), 10)
        await queue.close()

    asyncio.run(story())
    assert caplog.messages == [f"a: away; retrying in {delay} s" for delay in (0.01, 0.02, 0.01)]
