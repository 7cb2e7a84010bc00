"""Two sites behind NAT, with the same private addresses, meet at a gateway over links that misbehave."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import openai

from benchmarks.wan import Wan
from tests.support.models import tokens_of

PROMPTS, LENGTH = [[7, 8], [9, 10, 11], [12]], 40
TOKEN = {"DIN_TOKEN": "sesame"}
KNOCK = "import socket, sys; socket.create_connection((sys.argv[1], 50052), 0.5)"


def test_no_stream_fails_behind_nat_with_loss_and_cuts(checkpoint, expected):
    def streams_outlast(trouble):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        asked = {"model": "", "max_tokens": LENGTH, "temperature": 0, "extra_body": {"ignore_eos": True}}
        streams = [client.completions.create(prompt=prompt, stream=True, **asked) for prompt in PROMPTS]
        begun = [next(stream).choices[0].text for stream in streams]
        trouble()
        with ThreadPoolExecutor() as pool:
            rests = pool.map(lambda stream: "".join(chunk.choices[0].text for chunk in stream), streams)
        texts = [start + rest for start, rest in zip(begun, rests, strict=True)]
        assert list(map(tokens_of, texts)) == [expected(prompt, LENGTH) for prompt in PROMPTS]

    def cut():
        link.cut()
        time.sleep(10)
        link.restore()

    def restart_gateway():
        gateway.process.kill()
        gateway.wait()
        wan.enter_context(rented.din("gateway", environment=TOKEN))

    with Wan() as wan:
        home, office, cloud = wan.add_site(nat=True), wan.add_site(nat=True), wan.add_site()
        a, b, rented = home.add_machine(), office.add_machine(), cloud.add_machine()
        link = wan.link(home, cloud, round_trip_ms=20, loss=0.01)
        wan.link(office, cloud, loss=0.01)
        gateway = wan.enter_context(rented.din("gateway", environment=TOKEN))
        gateway.await_line("^Listening")
        options = ("--machines", 2, "--stages", 2, "--dtype", "float32")
        first = wan.serve(
            a, checkpoint(), *options, "--gateway", f"{rented.address}:50051", environment=TOKEN
        )
        joined = wan.join(b, environment=TOKEN)
        joined.await_line("^Behind NAT at site nat-198-18-2-253")
        for host in (a.address, home.public_address):
            with rented.python("-ISc", KNOCK, host) as knock:
                assert knock.wait() and "TimeoutError" in knock.output
        url = wan.await_serving()
        joined.await_line("^Holding")

        for trouble in (cut, home.rebind, restart_gateway):
            streams_outlast(trouble)
        assert link.counts(home)["lost"]
        for process in (first, joined):
            assert len(set(re.findall("^Holding.*", process.output, re.MULTILINE))) == 1
            assert not any(word in process.output for word in ("replacing", "has gone", "Traceback"))
