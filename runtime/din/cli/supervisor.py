"""What `din serve` and `din join` have in common: children, a view of the network, and an orderly end."""

import asyncio
import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from din.cli.children import Children
from din.cli.display import Display
from din.errors import DinError
from din.transport.description import Description, watch

RETRY_SECONDS = 0.1


class Lookout:
    """The scheduler's latest description."""

    def __init__(self) -> None:
        self.latest: Description | None = None
        self._changed = asyncio.Event()

    async def follow(self, address: str, show: Callable[[Description], None]) -> None:
        while True:
            async for self.latest in watch(address):
                show(self.latest)
                self.look_again()
            self.latest = None
            await asyncio.sleep(RETRY_SECONDS)

    def look_again(self) -> None:
        """For a condition that depends on more than the description."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, holds: Callable[[Description], object]) -> Description:
        while self.latest is None or not holds(self.latest):
            await self._changed.wait()
        return self.latest

    async def until_lasting(self, holds: Callable[[Description], object], seconds: float) -> Description:
        while True:
            seen = await self.until(holds)
            try:
                await asyncio.wait_for(self.until(lambda seen: not holds(seen)), seconds)
            except TimeoutError:
                if self.latest:  # or it is the scheduler that has gone
                    return seen


class Supervisor(ABC):
    def __init__(self) -> None:
        self._display = Display()
        self._children = Children(self._display.say)
        self._lookout = Lookout()

    def run(self) -> None:
        """Until its work ends, or a signal asks it to stop."""
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        asyncio.run(self._run())

    @abstractmethod
    async def _supervise(self, tasks: asyncio.TaskGroup) -> None: ...

    def _on_signal(self) -> None:
        self._stop()

    def _stop(self) -> None:
        self._work.cancel()

    async def _run(self) -> None:
        async def work() -> None:
            async with asyncio.TaskGroup() as tasks:
                try:
                    await self._supervise(tasks)
                finally:
                    self._children.kill_all()  # together, so that none reports the loss of another

        self._work = asyncio.create_task(work())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, self._on_signal)
        try:
            with suppress(asyncio.CancelledError):
                await self._work
        except* DinError as errors:
            raise errors.exceptions[0] from None
        finally:
            self._display.close()
            await self._children.end_all()
