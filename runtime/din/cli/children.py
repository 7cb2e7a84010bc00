"""Starts the processes of `din serve` and `din join`, and ends them."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

from din.cli import forker
from din.cli.child import Child, Pipes, open_pipes
from din.errors import DinError

# A process is frozen if it takes longer to import and compile, or then to answer.
PREPARING_SECONDS = 900.0
ANSWER_SECONDS = 10.0


def supervised(command: str, model: str, options: Mapping[str, object]) -> list[str]:
    given = [f"--{option}={value}" for option, value in options.items() if value is not None]
    return [command, "--supervised", *given, "--", model]


class Children:
    def __init__(self, say: Callable[[str], None]) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # a launcher that ignores it would hide their ends
        self._say = say
        self._running: set[Child] = set()
        self._forker: tuple[Child, socket.socket] | None = None
        self._imported = False
        self._forking = asyncio.Lock()

    async def start(self, name: str, arguments: list[str], environment: Mapping[str, str] = {}) -> Child:
        async with open_pipes() as (pipes, streams):
            return self._adopt(_spawn(arguments, environment, streams), pipes, name)

    async def start_forker(self) -> tuple[Child, socket.socket]:
        """`fork` does this if need be. Done earlier, the imports overlap other work."""
        if self._forker is None:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                async with open_pipes() as (pipes, streams):
                    pid = _spawn(["forker"], {}, [theirs.fileno(), *streams[1:]])
            self._forker, self._imported = (self._adopt(pid, pipes, "forker"), ours), False
        return self._forker

    async def fork(self, name: str, arguments: list[str]) -> Child:
        """As `start`, but without imports of its own, unless the forker has died or frozen."""
        async with self._forking:
            source, line = await self.start_forker()
            with suppress(DinError, OSError):  # of which a timeout is one
                forker.adopt_orphans()
                if not self._imported:
                    await asyncio.wait_for(source.read_after(forker.IMPORTED), PREPARING_SECONDS)
                    self._imported = True
                asking = asyncio.create_task(self._ask(line, name, arguments))
                try:
                    return await asyncio.shield(asking)
                except asyncio.CancelledError:  # the fork comes all the same, and must be reaped
                    asking.add_done_callback(_discard)
                    raise
            source.kill()
            line.close()
            self._forker = None
        return await self.start(name, arguments)

    def kill_all(self) -> None:
        """They keep nothing that needs saving."""
        for child in self._running:
            child.kill()

    async def end_all(self) -> None:
        self.kill_all()
        await asyncio.gather(*(child.exited.wait() for child in self._running))

    async def _ask(self, line: socket.socket, name: str, arguments: list[str]) -> Child:
        async with open_pipes() as (pipes, streams):
            forker.ask_for_fork(line, arguments, streams)
        try:
            pid = int(await asyncio.wait_for(pipes.stdout.readline(), ANSWER_SECONDS))
        except (ValueError, TimeoutError):
            os.close(pipes.stdin)  # which ends a fork that comes late
            raise DinError("the forker did not answer") from None
        return self._adopt(pid, pipes, name)

    def _adopt(self, pid: int, pipes: Pipes, name: str) -> Child:
        child = Child(pid, pipes, name, self._say)
        self._running.add(child)
        child.ended.add_done_callback(lambda _: self._running.discard(child))
        return child


def _discard(asking: asyncio.Task[Child]) -> None:
    if not asking.cancelled() and not asking.exception():
        asking.result().kill()


def _spawn(arguments: list[str], environment: Mapping[str, str], streams: list[int]) -> int:
    moves = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    # -P keeps the current folder off the import path. In a group of its own, Ctrl-C does not reach it.
    return os.posix_spawn(
        sys.executable,
        [sys.executable, "-P", "-m", "din", *arguments],
        {**os.environ, **environment},
        file_actions=moves,
        setpgroup=0,
    )
