"""The one way to a cluster. kubectl knows every kind of kubeconfig, and starts quickly."""

import json
import os
import re
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

from din.cli.reach.connection import TIMEOUT_SECONDS, NoAnswer
from din.cli.reach.target import Target
from din.errors import DinError

LOGIN_SECONDS = 120  # a credential plugin may wait for its user
POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# The pipe closes however din ends, even by SIGKILL, and the tunnel goes with it.
_UNTIL_INPUT_ENDS = '"$@" & exec >&- 2>&-; read _; kill 0'
_OPENED = re.compile(r"(?:Forwarding from|Starting to serve on) (.+?)(?: -> \d+)?$")


@dataclass(frozen=True)
class Kubectl:
    target: Target
    seconds: float = LOGIN_SECONDS
    request_seconds: float = TIMEOUT_SECONDS

    def get(self, *arguments: str) -> Any:
        return self._run("get", *arguments)

    def home(self) -> str:
        """The namespace that it takes when it is given none."""
        config = self._run("config", "view")
        name = self.target.context or config.get("current-context")
        for each in config.get("contexts") or ():
            if each["name"] == name and each["context"].get("namespace"):
                return str(each["context"]["namespace"])
        return POD_NAMESPACE_FILE.read_text().strip() if _is_in_a_pod() else "default"

    def forward(self, pod: str, port: int) -> "Tunnel":
        return Tunnel(self._command("port-forward", "--address=127.0.0.1", f"pod/{pod}", f":{port}"))

    def proxy(self, socket: Path) -> "Tunnel":
        self._run("version")  # a tunnel has no terminal to log in at, and would hide why its calls fail
        return Tunnel(self._command("proxy", f"--unix-socket={socket}", "--append-server-path"))

    def _run(self, *arguments: str) -> Any:
        command = self._command(*arguments, "--output=json")
        if not _is_in_a_pod():  # with this flag, kubectl ignores a pod's account
            command.append(f"--request-timeout={self.request_seconds:g}s")
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=self.seconds)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"kubectl gave no answer in {self.seconds:g} s") from None
        if done.returncode == -signal.SIGINT:  # within asyncio.run, the first Ctrl-C raises nothing
            raise KeyboardInterrupt
        if done.returncode:
            raise DinError(_complaint(done.stderr))
        return json.loads(done.stdout)

    def _command(self, *arguments: str) -> list[str]:
        if not (program := shutil.which("kubectl")):
            raise DinError("a cluster is reached with kubectl, which is not on PATH")
        options = {option: getattr(self.target, option) for option in ("namespace", "context", "kubeconfig")}
        return [program, *arguments, *(f"--{option}={value}" for option, value in options.items() if value)]


class Tunnel:
    def __init__(self, command: list[str]) -> None:
        # In a session of its own, since the Ctrl-C that stops an answer is not meant for it.
        self._process = subprocess.Popen(
            ["sh", "-c", _UNTIL_INPUT_ENDS, "sh", *command], text=True, start_new_session=True,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        self.address, self._said = "", ""
        self._reading = Thread(target=self._read_to_the_end, daemon=True)
        opening = Thread(target=self._read_address, daemon=True)
        opening.start()
        opening.join(TIMEOUT_SECONDS)
        if not self.address:
            self.close()
            raise NoAnswer(_complaint(self._said))
        self._reading.start()

    @property
    def is_open(self) -> bool:
        return self._reading.is_alive()

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        self._process.wait()

    def _read_address(self) -> None:
        for line in self._process.stdout or ():
            if found := _OPENED.match(line):
                self.address = found[1]
                return
            self._said += line

    def _read_to_the_end(self) -> None:
        """It writes a line for each connection, and would stop at a full pipe."""
        for _ in self._process.stdout or ():
            pass


def _is_in_a_pod() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and POD_NAMESPACE_FILE.exists()


def _complaint(output: str) -> str:
    """Its retries come first."""
    last = (output.strip().splitlines() or ["no answer"])[-1]
    return f"kubectl: {last.removeprefix('error: ')}"
