"""A child process and its pipes. asyncio's own class cannot take over one that it did not start."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from din.errors import ERROR_PREFIX, DinError
from din.logs import attributed

LONGEST_LINE = 2**24


@dataclass
class Pipes:
    stdin: int
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader


@asynccontextmanager
async def open_pipes() -> AsyncIterator[tuple[Pipes, list[int]]]:
    """This side's ends, and the child's, which are closed here afterwards."""
    (reads, stdin), (stdout, prints), (stderr, complains) = os.pipe(), os.pipe(), os.pipe()
    try:
        yield Pipes(stdin, await _reader(stdout), await _reader(stderr)), [reads, prints, complains]
    except BaseException:
        os.close(stdin)
        raise
    finally:
        for end in (reads, prints, complains):
            os.close(end)


async def _reader(pipe: int) -> asyncio.StreamReader:
    reader = asyncio.StreamReader(LONGEST_LINE)
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, os.fdopen(pipe, "rb", 0))
    return reader


class Child:
    def __init__(self, pid: int, pipes: Pipes, name: str, say: Callable[[str], None]) -> None:
        self.name = name
        self.status: int | None = None  # once it has exited
        self.exited = asyncio.Event()
        self.ended = asyncio.create_task(self._follow(say))  # its result says why
        self._pid, self._pipes = pid, pipes
        threading.Thread(target=self._await_exit, args=(asyncio.get_running_loop(),), daemon=True).start()

    async def read_line(self) -> str:
        if line := await self._pipes.stdout.readline():
            return line.decode().strip()
        raise DinError(await asyncio.shield(self.ended))

    async def read_after(self, prefix: str) -> str:
        """The rest of the next line that starts so."""
        while not (line := await self.read_line()).startswith(prefix):
            pass
        return line.removeprefix(prefix)

    def write_line(self, line: str) -> None:
        if self.status is None:
            with suppress(BrokenPipeError):
                os.write(self._pipes.stdin, f"{line}\n".encode())

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def send_signal(self, number: signal.Signals) -> None:
        if self.status is None:
            os.kill(self._pid, number)

    def _await_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        # Its id is given up only on the loop, so that no signal can reach a stranger who has it next.
        os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        loop.call_soon_threadsafe(self._reap)

    def _reap(self) -> None:
        os.close(self._pipes.stdin)
        self.status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        self.exited.set()

    async def _follow(self, say: Callable[[str], None]) -> str:
        error = None
        async for raw in self._pipes.stderr:
            line = raw.decode(errors="replace").rstrip()
            if line.startswith(ERROR_PREFIX):
                error = line.removeprefix(ERROR_PREFIX)  # kept, so that several children's are said once
            else:
                say(attributed(line, self.name))
        await self.exited.wait()
        if self.status == -signal.SIGKILL:
            return f"{self.name} was killed, perhaps for lack of memory"
        return error or f"{self.name} exited with status {self.status}"
