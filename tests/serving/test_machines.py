"""`din serve --machines` and `din join`, on machines that share nothing but a switch and a disk."""

import json
import re
import signal
from pathlib import Path

import psutil

from benchmarks.namespaces import Switch
from din.execution.model import open_model
from din.spec.choices import DType
from din.spec.layers import LayerRange
from tests.support.models import tokens_of
from tests.support.network import eventually

PROMPT, LONG = [7, 8], 150
CLIENT = """
import sys, urllib.request as http
request = http.Request("http://127.0.0.1:8000/v1/completions", sys.argv[1].encode())
request.add_header("content-type", "application/json")
for line in http.build_opener(http.ProxyHandler({})).open(request):
    print(line.decode(), flush=True)
"""


def stream_on(machine, count):
    body = {"model": "", "prompt": PROMPT, "max_tokens": count, "temperature": 0, "stream": True}
    client = machine.python("-c", CLIENT, json.dumps(body | {"ignore_eos": True}))
    client.await_line("^data: ")
    return client


def answer(client):
    assert client.wait() == 0, client.output
    chunks = map(json.loads, re.findall(r"^data: ({.*)", client.output, re.MULTILINE))
    return tokens_of("".join(chunk["choices"][0]["text"] for chunk in chunks))


def status(process):
    process.check_running()
    return ["", *re.findall("^(Holding|Standing by|Waiting)", process.output, re.MULTILINE)][-1]


def test_machines_join_are_lost_return_and_leave(checkpoint, expected):
    profile = open_model(str(checkpoint()), None, DType.FLOAT32).profile
    memory = ("--memory", profile.memory_needed(LayerRange(0, 2), profile.context))  # not all four layers
    with Switch() as switch:
        a, b, c = (switch.add_machine() for _ in range(3))
        options = ("--machines", 1, "--dtype", "float32", *memory)
        first = switch.enter_context(a.din("serve", checkpoint(), *options))
        token, address = first.await_line(r"DIN_TOKEN=(\w+) din join (10\.99\.0\.1:50051)$").groups()

        with b.din("join", address, "--token", "wrong") as stranger:
            assert stranger.wait() == 1
        assert re.fullmatch(
            f"error: cannot join {address}: .* the token and the address must .*\n", stranger.output
        )

        first.await_line(r"Waiting for machines: too little memory.* one more machine with \d+ MiB would do")
        joined = {
            b: switch.enter_context(b.din("join", address, "--token", token, *memory)),
            c: switch.enter_context(c.din("join", address, *memory, environment={"DIN_TOKEN": token})),
        }
        first.await_line("^Serving ")
        everyone = [first, *joined.values()]
        eventually(lambda: sorted(map(status, everyone)) == ["Holding", "Holding", "Standing by"], 120)
        assert answer(stream_on(a, 5)) == expected(PROMPT, LONG)[:5]

        # A cable is pulled under a stream. The machine that stood by steps in, and they change places.
        victim = next(machine for machine in joined if status(joined[machine]) == "Holding")
        client = stream_on(a, LONG)
        switch.unplug(victim)
        assert answer(client) == expected(PROMPT, LONG)
        first.await_line(" has gone$")
        switch.plug(victim)
        eventually(lambda: status(joined[victim]) == "Standing by", 120)

        # A new scheduler learns the plan from the machines, and changes nothing.
        holder = next(process for machine, process in joined.items() if machine is not victim)
        holder.await_line("ready, with KV")
        names = set(re.findall(r"^\S+/stage\S+", first.output, re.MULTILINE))
        next(child for child in first.children() if "scheduler" in child.cmdline()).kill()
        eventually(lambda: status(holder) == "Waiting")
        eventually(lambda: sorted(map(status, everyone)) == ["Holding", "Holding", "Standing by"], 120)
        assert answer(stream_on(a, 5)) == expected(PROMPT, LONG)[:5]
        assert set(re.findall(r"^\S+/stage\S+", first.output, re.MULTILINE)) == names

        # Ctrl-C loses no request, and leaves no process.
        client, family = stream_on(a, LONG), holder.children()
        assert not any("resource_tracker" in " ".join(each.cmdline()) for each in family)
        for child in family:
            assert token not in str([child.cmdline(), child.environ()])
        wallet = Path(family[0].environ()["DIN_IDENTITY"]).parent
        assert wallet.stat().st_mode & 0o777 == 0o700
        holder.process.send_signal(signal.SIGINT)
        assert (answer(client), holder.wait()) == (expected(PROMPT, LONG), 0)
        assert not psutil.wait_procs(family, timeout=0)[1]
        assert not wallet.exists()
        eventually(lambda: status(joined[victim]) == "Holding")
        assert answer(stream_on(a, 5)) == expected(PROMPT, LONG)[:5]
        assert not any("Traceback" in each.output for each in everyone)
