"""An executor's process is killed, and its kubelet starts it again in the same pod."""

import signal

from e2e.kube import eventually, is_ready, name_of
from e2e.traffic import unharmed_traffic


def test_it_rejoins_and_nothing_else_restarts(tiny, nodes):
    victim = tiny.stage(0)
    expected = {(name, restarts + (name == name_of(victim))) for name, restarts in tiny.processes()}

    with unharmed_traffic(tiny):
        nodes.signal(victim, signal.SIGKILL)
        eventually(lambda: tiny.processes() == expected and is_ready(tiny.stage(0)))
        tiny.wait_until_ready()

    assert tiny.processes() == expected
