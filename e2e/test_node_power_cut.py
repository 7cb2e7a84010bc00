"""A node loses power. Its pods stay Terminating, since nothing is left there to confirm their end."""

import os
import shlex

import pytest

from e2e.kube import eventually, is_ready, name_of, run

STOP, START = (shlex.split(os.environ.get(name, "")) for name in ("E2E_STOP_NODE", "E2E_START_NODE"))


@pytest.mark.skipif(not (STOP and START), reason="E2E_STOP_NODE and E2E_START_NODE are not set")
def test_its_executor_is_replaced_elsewhere_without_waiting_for_it(chat, hub):
    victim = next(pod for pod in chat.pods("executor") if pod["spec"]["nodeName"] != hub["node"])
    node = victim["spec"]["nodeName"]
    survivors = {name_of(pod) for pod in chat.pods("executor") if pod["spec"]["nodeName"] != node}
    untouched = {process for process in chat.processes("executor") if process[0] in survivors}

    def has_moved():
        pods = chat.pods("executor") + chat.pods("scheduler")
        return len(pods) == 3 and all(is_ready(pod) and pod["spec"]["nodeName"] != node for pod in pods)

    run(*STOP, node)
    try:
        eventually(has_moved)
        chat.wait_until_ready()
        assert "Paris" in chat.answer()
        assert "deletionTimestamp" in chat.kubectl.get("pod", name_of(victim))["metadata"]
        assert untouched <= chat.processes("executor")
    finally:
        run(*START, node)

    chat.kubectl("wait", "--for=delete", f"pod/{name_of(victim)}", "--timeout=120s")
    assert "Paris" in chat.answer()
