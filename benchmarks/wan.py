"""Sites of machines, with real delay and loss between them. All of it is in private network namespaces.

    with Wan() as wan:
        edge, cloud = wan.add_site(), wan.add_site()  # add_site(nat=True) lets no connection in
        a, b = edge.add_machine(), cloud.add_machine()
        link = wan.link(edge, cloud, round_trip_ms=50)

        first = wan.serve(a, MODEL, "--machines", 2, "--stages", 2, processors={0})
        wan.join(b, "--site", "cloud", processors={1})
        url = wan.await_serving()  # on the caller's loopback, with no delay; without /v1

        link.set(loss=0.01, mbit_per_second=20)  # at any time
        link.cut(); link.restore()
        link.counts(edge)  # of what left the edge: packets, bytes, lost, and bytes by "dscp 46"

`machine.din(...)` starts any other command, `wan.enter_context` ends it with the rest, and
`machine.expose(port)` leads to any other port. Sites with no `link` are joined without delay.
"""

import json
import socket
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from benchmarks.namespaces import Switch, Unavailable

SETTINGS = {"round_trip_ms", "jitter_ms", "loss", "mbit_per_second", "queue_ms"}
OPEN_DEVICE = """
import fcntl, os, socket, struct
TUNSETIFF, TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
device = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", b"wan", TUN_WITHOUT_HEADER))
socket.send_fds(socket.socket(fileno=0), [b"%d"], [device])
"""
MASQUERADE = """
iptables -t nat -A POSTROUTING -o wan -j MASQUERADE
iptables -A INPUT -i wan -j DROP
iptables -A FORWARD -i wan -m conntrack ! --ctstate ESTABLISHED -j DROP
"""


class Site(Switch):
    """A switch that is also a router. Behind NAT, all sites have the same private addresses, as homes do."""

    def __init__(self, number, nat):
        super().__init__("192.168.1" if nat else f"198.18.{number}")
        self.number, self._nat, self._lease = number, nat, 253

    @property
    def public_address(self):
        return f"198.18.{self.number}.{self._lease}"

    def connect(self, control):
        self._run(sys.executable, "-ISc", OPEN_DEVICE % self.number, stdin=control)
        self._own.ip(
            f"address add {self._subnet}.254/24 dev switch",
            f"address add {self.public_address}/32 dev wan",
            "link set wan txqueuelen 10000 up",
            "route add default dev wan",
        )
        self._run("sh", "-ec", "echo 1 > /proc/sys/net/ipv4/ip_forward" + (MASQUERADE if self._nat else ""))

    def add_machine(self):
        machine = super().add_machine()
        machine.ip(f"route add default via {self._subnet}.254")
        return machine

    def rebind(self):
        """The NAT gets another public address, and forgets its connections."""
        before = self.public_address
        self._lease -= 1
        self._own.ip(
            f"address add {self.public_address}/32 dev wan",
            f"address delete {before}/32 dev wan",
        )

    def _run(self, *command, stdin=None):
        done = subprocess.run([*self._own.enter, *command], stdin=stdin, stderr=subprocess.PIPE, text=True)
        if done.returncode:
            raise Unavailable(f"a router cannot be made here: {done.stderr}")


class Link:
    def __init__(self, control, one, other):
        self._control, self._ends = control, (one.number, other.number)

    def set(self, **settings):
        """For each direction: `loss` is a share of packets, and `jitter_ms` the most that is added.

        With `mbit_per_second`, a packet that would wait longer than `queue_ms` is dropped.
        """
        if unknown := settings.keys() - SETTINGS:
            raise TypeError(f"a link has no {unknown}, only {SETTINGS}")
        self._change(settings)

    def cut(self):
        """Packets vanish, and no connection is closed."""
        self._change({"is_cut": True})

    def restore(self):
        self._change({"is_cut": False})

    def counts(self, sender):
        return self._ask(self._ends if sender.number == self._ends[0] else self._ends[::-1], {})

    def _change(self, settings):
        self._ask(self._ends, settings)
        self._ask(self._ends[::-1], settings)

    def _ask(self, between, settings):
        self._control.send(json.dumps({"between": between, "settings": settings}).encode())
        return Counter(json.loads(self._control.recv(4096)))


class Wan(ExitStack):
    def __enter__(self):
        self._control, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            command = [sys.executable, "-IS", Path(__file__).with_name("wire.py"), str(far_end.fileno())]
            self.wire = self.enter_context(subprocess.Popen(command, pass_fds=[far_end.fileno()]))
        self.enter_context(self._control)
        self._sites = 0
        return self

    def add_site(self, nat=False):
        self._sites += 1
        site = self.enter_context(Site(self._sites, nat))
        site.connect(self._control)
        self._control.recv(4096)
        return site

    def link(self, one, other, **settings):
        link = Link(self._control, one, other)
        link.set(**settings)
        return link

    def serve(self, machine, *arguments, **how):
        """`din serve`, which needs `--machines` among the arguments. `how` is as for `Namespace.din`."""
        self._first = machine, self.enter_context(machine.din("serve", *arguments, **how))
        return self._first[1]

    def join(self, machine, *arguments, **how):
        """`din join`, as `serve` prints it."""
        token, address = self._first[1].await_line(r"^  (?:DIN_TOKEN=(\w+) )?din join (\S+)").groups()
        how["environment"] = how.get("environment", {}) | ({"DIN_TOKEN": token} if token else {})
        return self.enter_context(machine.din("join", address, *arguments, **how))

    def await_serving(self):
        machine, server = self._first
        return "http://" + machine.expose(int(server.await_line(r"^Serving .* at \S+:(\d+)/v1 ")[1]))
