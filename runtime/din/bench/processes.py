"""A server as a child process."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

from din.errors import ERROR_PREFIX, DinError

START_SECONDS = 1800  # a peer's first start installs it


class Server:
    """In a session of its own, so that it and all that it started can be ended together."""

    def __init__(self, command: list[str], environment: dict[str, str] | None = None) -> None:
        self.started = time.monotonic()
        self.lines: list[str] = []
        self.process = subprocess.Popen(
            command,
            env=os.environ | (environment or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        self._reader = threading.Thread(
            target=lambda: self.lines.extend(self.process.stdout or ()), daemon=True
        )
        self._reader.start()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        family = self.children()
        self.process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.process.kill()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        self.wait()

    @property
    def output(self) -> str:
        return "".join(self.lines)

    def children(self) -> list[psutil.Process]:
        return (
            psutil.Process(self.process.pid).children(recursive=True) if self.process.poll() is None else []
        )

    def wait(self) -> int:
        status = self.process.wait()
        self._reader.join()
        return status

    def check_running(self) -> None:
        if self.process.poll() is not None or time.monotonic() - self.started > START_SECONDS:
            if self.process.poll() is not None:
                self._reader.join(1)
            _, said, error = self.output.rpartition(ERROR_PREFIX)
            raise DinError(error.strip() if said else f"the server did not start: {self.output[-4000:]}")

    def await_line(self, pattern: str) -> re.Match[str]:
        while not (match := re.search(pattern, self.output, re.MULTILINE)):
            self.check_running()
            time.sleep(0.02)
        return match


class Din(Server):
    def __init__(self, *arguments: object, environment: dict[str, str] | None = None) -> None:
        super().__init__([sys.executable, "-m", "din", *map(str, arguments)], environment)

    def __enter__(self) -> "Din":
        return self

    def await_serving(self) -> str:
        """Returns its URL."""
        self.url, self.address = self.await_line(r"^Serving .* at (\S+)/v1 \(gRPC on (\S+)\)").groups()
        return self.url
