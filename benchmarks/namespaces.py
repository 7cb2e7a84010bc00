"""Machines on one switch, as network namespaces. They touch nothing outside, and end with this process."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import SkipTest

from din.bench.processes import Server

HOLD = ["sh", "-c", "echo; exec cat"]  # keeps a namespace for as long as its input is open


class Unavailable(SkipTest):
    """pytest skips a test that meets this."""


class Namespace:
    address = ""  # of a machine, on its switch

    def __init__(self, stack, unshare):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen([*unshare, *HOLD], text=True, **pipes))
        if not holder.stdout.readline():
            raise Unavailable(f"network namespaces cannot be made here: {holder.stderr.read()}")
        self._stack, self.pid = stack, holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        self.ip("link set lo up")

    def ip(self, *commands):
        subprocess.run([*self.enter, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    def python(self, *arguments, environment=None, processors=None):
        pin = ["taskset", "--cpu-list", ",".join(map(str, processors))] if processors else []
        return Server([*self.enter, *pin, sys.executable, *map(str, arguments)], environment)

    def din(self, *arguments, environment=None, processors=None):
        # Each takes all the cores for its own, and their threads would spin in one another's way.
        shared = {} if processors else {"NUMBA_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
        return self.python(
            "-m", "din", *arguments, environment=shared | (environment or {}), processors=processors
        )

    def expose(self, port, host="127.0.0.1"):
        """Returns an address of the caller's own loopback that leads straight to that port in here."""
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            script = Path(__file__).with_name("doorway.py")
            command = [*self.enter, sys.executable, "-IS", script, str(listener.fileno()), host, str(port)]
            doorway = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
            self._stack.enter_context(doorway)
            return f"127.0.0.1:{listener.getsockname()[1]}"


class Switch(ExitStack):
    def __init__(self, subnet="10.99.0"):
        super().__init__()
        self._subnet = subnet
        self._ports = {}

    def __enter__(self):
        self._own = Namespace(self, ["unshare", "--user", "--map-root-user", "--net"])
        self._own.ip("link add name switch type bridge", "link set switch up")
        return self

    def add_machine(self):
        machine, number = Namespace(self, [*self._own.enter, "unshare", "--net"]), len(self._ports) + 1
        port = self._ports[machine] = f"port{number}"
        self._own.ip(
            f"link add name {port} type veth peer name eth0 netns {machine.pid}",
            f"link set {port} master switch up",
        )
        machine.address = f"{self._subnet}.{number}"
        machine.ip(f"address add {machine.address}/24 dev eth0", "link set eth0 up")
        return machine

    def unplug(self, machine):
        """Its packets vanish, and no connection is closed."""
        self._own.ip(f"link set {self._ports[machine]} nomaster")

    def plug(self, machine):
        self._own.ip(f"link set {self._ports[machine]} master switch")
