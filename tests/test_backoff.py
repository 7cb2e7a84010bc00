import asyncio
from unittest.mock import AsyncMock, patch

from din.backoff import Backoff


def test_pauses_double_up_to_the_longest_and_can_begin_again():
    async def pause(times):
        with patch("din.backoff.asyncio", sleep=(sleep := AsyncMock())):
            for _ in range(times):
                await backoff.pause()
        return [call.args[0] for call in sleep.await_args_list]

    backoff = Backoff(1, 5)
    assert asyncio.run(pause(5)) == [1, 2, 4, 5, 5]
    backoff.reset()
    assert asyncio.run(pause(2)) == [1, 2]
