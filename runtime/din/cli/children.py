"""The processes that `din serve` and `din join` start."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Mapping
from contextlib import suppress

from din.errors import ERROR_PREFIX, DinError


def supervised(command: str, model: str, options: Mapping[str, object]) -> list[str]:
    given = [f"--{option}={value}" for option, value in options.items() if value is not None]
    return [command, "--supervised", *given, "--", model]


class Child:
    def __init__(self, process: Process, name: str, say: Callable[[str], None]) -> None:
        self.name = name
        self.process = process
        self.ended = asyncio.create_task(self._follow(say))  # its result says why

    async def read_line(self) -> str:
        assert self.process.stdout
        if line := await self.process.stdout.readline():
            return line.decode().strip()
        raise DinError(await asyncio.shield(self.ended))

    async def read_after(self, prefix: str) -> str:
        """The rest of the next line that starts so."""
        while not (line := await self.read_line()).startswith(prefix):
            pass
        return line.removeprefix(prefix)

    def write_line(self, line: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def send_signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    async def _follow(self, say: Callable[[str], None]) -> str:
        assert self.process.stderr
        error = None
        async for raw in self.process.stderr:
            line = raw.decode(errors="replace").rstrip()
            if line.startswith(ERROR_PREFIX):
                error = line.removeprefix(ERROR_PREFIX)  # kept, so that several children's are said once
            else:
                say(f"{self.name}: {line}")
        status = await self.process.wait()
        if status == -signal.SIGKILL:
            return f"{self.name} was killed, perhaps for lack of memory"
        return error or f"{self.name} exited with status {status}"


class Children:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._running: set[Child] = set()

    async def start(
        self, name: str, arguments: list[str], environment: dict[str, str] | None = None
    ) -> Child:
        # -P keeps the current folder off the import path. In a group of its own, Ctrl-C does not reach it.
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "din", *arguments),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=os.environ | (environment or {}),
            process_group=0,
            limit=2**24,
        )
        child = Child(process, name, self._say)
        self._running.add(child)
        child.ended.add_done_callback(lambda _: self._running.discard(child))
        return child

    def kill_all(self) -> None:
        """They keep nothing that needs saving."""
        for child in self._running:
            child.kill()

    async def end_all(self) -> None:
        self.kill_all()
        await asyncio.gather(*(child.process.wait() for child in self._running))
