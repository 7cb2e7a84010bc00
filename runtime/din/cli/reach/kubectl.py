"""kubectl, which knows every kind of kubeconfig, and starts sooner than Kubernetes' client is imported."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from threading import Thread
from typing import Any

from din.cli.reach.connection import TIMEOUT_SECONDS, NoAnswer
from din.cli.reach.target import Target
from din.errors import DinError

LOGIN_SECONDS = 120  # a credential plugin may wait for its user
# The pipe closes however din ends, even by SIGKILL, and the tunnel goes with it.
_UNTIL_INPUT_ENDS = '"$@" & exec >&- 2>&-; read _; kill 0'


@dataclass(frozen=True)
class Kubectl:
    target: Target

    def get(self, *arguments: str) -> Any:
        command = self._command("get", *arguments, "--output=json")
        if "KUBERNETES_SERVICE_HOST" not in os.environ:  # with this flag, kubectl ignores a pod's account
            command.append(f"--request-timeout={TIMEOUT_SECONDS}s")
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=LOGIN_SECONDS)
        except subprocess.TimeoutExpired:
            raise NoAnswer(f"kubectl gave no answer in {LOGIN_SECONDS} s") from None
        if done.returncode:
            raise DinError(_complaint(done.stderr))
        return json.loads(done.stdout)

    def forward(self, pod: str, port: int) -> "Tunnel":
        return Tunnel(self._command("port-forward", "--address=127.0.0.1", f"pod/{pod}", f":{port}"))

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
            if found := re.match(r"Forwarding from (127\.0\.0\.1:\d+)", line):
                self.address = found[1]
                return
            self._said += line

    def _read_to_the_end(self) -> None:
        """It writes a line for each connection, and would stop at a full pipe."""
        for _ in self._process.stdout or ():
            pass


def _complaint(output: str) -> str:
    """Its retries come first."""
    last = (output.strip().splitlines() or ["no answer"])[-1]
    return f"kubectl: {last.removeprefix('error: ')}"
