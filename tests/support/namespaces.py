"""Machines on one switch, as network namespaces. They touch nothing outside, and end with this process."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

from din.bench.processes import Server

HOLD = ["sh", "-c", "echo; exec cat"]  # keeps a namespace for as long as its input is open


class Namespace:
    def __init__(self, stack, unshare):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen([*unshare, *HOLD], text=True, **pipes))
        if not holder.stdout.readline():
            pytest.skip(f"network namespaces cannot be made here: {holder.stderr.read()}")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def python(self, *arguments, environment=None):
        return Server([*self.enter, sys.executable, *map(str, arguments)], environment)

    def din(self, *arguments, environment=None):
        # Each takes all the cores for its own, and their threads would spin in one another's way.
        one_thread = {"NUMBA_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
        return self.python("-m", "din", *arguments, environment=one_thread | (environment or {}))


class Switch(ExitStack):
    def __enter__(self):
        self._own = Namespace(self, ["unshare", "--user", "--map-root-user", "--net"])
        self._own.ip("link add name switch type bridge", "link set switch up")
        self._ports = {}
        return self

    def add_machine(self):
        machine, number = Namespace(self, [*self._own.enter, "unshare", "--net"]), len(self._ports) + 1
        port = self._ports[machine] = f"port{number}"
        self._own.ip(
            f"link add name {port} type veth peer name eth0 netns {machine.pid}",
            f"link set {port} master switch up",
        )
        machine.ip(f"address add 10.99.0.{number}/24 dev eth0", "link set eth0 up")
        return machine

    def unplug(self, machine):
        """Its packets vanish, and no connection is closed."""
        self._own.ip(f"link set {self._ports[machine]} nomaster")

    def plug(self, machine):
        self._own.ip(f"link set {self._ports[machine]} master switch")
