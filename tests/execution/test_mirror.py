import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save

from din.errors import DinError
from din.execution import mirror, remote_file
from din.execution.mirror import Mirror, fill, merged, without
from din.execution.remote_file import WrongReply
from tests.hub import Handler
from tests.support.hubs import bytes_sent, serving

SIZE = 100_000
FILE = save({"weight": np.frombuffer(random.Random(0).randbytes(SIZE), np.uint8)})
DATA = range(len(FILE) - SIZE, len(FILE))
PATH = "/org/model/resolve/main/model.safetensors"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(remote_file, "RETRY_SECONDS", (0.001, 0.001))
    (tmp_path / "root/org/model").mkdir(parents=True)
    (tmp_path / "root/org/model/model.safetensors").write_bytes(FILE)
    with serving(tmp_path / "root") as server:
        server.cache = tmp_path / "cache/mirror"
        yield server


def fetch(hub, spans=(DATA,)):
    copy = Mirror(hub.cache, hub.url + PATH)
    fill({copy: list(spans)}, lambda *_: None)
    return copy.path.read_bytes()


def misbehave(hub, fault, times=10**6):
    """The next replies with weights are left to `fault`."""
    turns = iter(range(times))

    class Faulty(Handler):
        def send_weights(self, status, headers, path, span):
            if next(turns, None) is None:
                return super().send_weights(status, headers, path, span)
            self.close_connection = True
            return fault(self, headers, span)

    hub.RequestHandlerClass = Faulty


def reply(handler, status, headers, body, length=None):
    handler.begin(status, length or len(body), headers | {"Connection": "close"})
    handler.wfile.write(body)


def cut_off(handler, headers, span):
    reply(handler, 206, headers, FILE[span.start : span.stop][:10_000], len(span))


WRONG = {
    "the whole file": lambda to, headers, span: reply(to, 200, {}, FILE),
    "no range": lambda to, headers, span: reply(to, 206, {}, FILE[: len(span)]),
    "another range": lambda to, headers, span: reply(
        to, 206, {"Content-Range": f"bytes 0-{len(span) - 1}/{len(FILE)}"}, FILE[: len(span)]
    ),
    "another file": lambda to, headers, span: reply(
        to, 206, {"Content-Range": headers["Content-Range"] + "0"}, b"x" * len(span)
    ),
    "too short": lambda to, headers, span: reply(to, 206, headers, b"Please sign in"),
    "too long": lambda to, headers, span: reply(to, 206, headers, FILE),
    "compressed": lambda to, headers, span: reply(
        to, 206, headers | {"Content-Encoding": "gzip"}, b"x" * len(span)
    ),
}

spans = st.lists(st.builds(range, st.integers(0, 40), st.integers(0, 40)), max_size=6)


@settings(derandomize=True)
@given(spans, spans)
def test_spans_subtract_as_sets_do(some, others):
    left = without(some, others)
    assert [byte for span in left for byte in span] == sorted(set().union(*some) - set().union(*others))
    assert merged(left) == left


def test_processes_that_want_overlapping_ranges_fetch_each_byte_once(hub, monkeypatch):
    monkeypatch.setattr(mirror, "BLOCK_BYTES", 30_000)
    draw = random.Random(1)
    wishes = [[DATA[draw.randrange(SIZE) :][: draw.randrange(20_000)] for _ in range(5)] for _ in range(4)]
    with ThreadPoolExecutor(len(wishes)) as pool:
        copies = list(pool.map(lambda wish: fetch(hub, wish), wishes))
    for wish, copy in zip(wishes, copies, strict=True):
        assert all(copy[span.start : span.stop] == FILE[span.start : span.stop] for span in wish)
    assert bytes_sent(hub) == len({byte for wish in wishes for span in wish for byte in span})
    assert [each.name for each in hub.cache.parent.iterdir()] == [hub.cache.name]


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_reply_is_never_taken_for_data(hub, fault):
    misbehave(hub, WRONG[fault])
    with pytest.raises(WrongReply):
        fetch(hub)
    assert fetch(hub, [])[DATA.start :] == bytes(SIZE)
    misbehave(hub, WRONG[fault], times=2)
    assert fetch(hub) == FILE


def test_a_busy_hub_is_asked_again(hub):
    misbehave(hub, lambda to, *_: reply(to, 503, {}, b"busy"), times=3)
    assert fetch(hub) == FILE


def test_connections_may_drop_any_number_of_times_while_bytes_arrive(hub):
    misbehave(hub, cut_off, times=7)
    assert fetch(hub) == FILE
    assert bytes_sent(hub) == SIZE - 70_000


def test_what_arrived_before_it_gave_up_is_kept(hub):
    misbehave(hub, lambda to, headers, span: span == DATA and cut_off(to, headers, span))
    with pytest.raises(httpx2.RemoteProtocolError):
        fetch(hub)
    hub.RequestHandlerClass = Handler
    assert fetch(hub) == FILE
    assert bytes_sent(hub) == SIZE - 10_000


def start_fetching(hub, setup):
    script = f"""
from pathlib import Path
from din.execution import mirror
copy = mirror.Mirror(Path({str(hub.cache)!r}), {hub.url + PATH!r})
{setup}
mirror.fill({{copy: [{DATA}]}}, print)
"""
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


@pytest.mark.parametrize(("fate", "patience"), [(signal.SIGKILL, 1000), (signal.SIGSTOP, 0.3)])
def test_it_goes_on_where_a_killed_or_frozen_process_stopped(hub, monkeypatch, fate, patience):
    monkeypatch.setattr(mirror, "PATIENCE_SECONDS", patience)
    over = threading.Event()
    misbehave(hub, lambda *asked: cut_off(*asked) or over.wait(), times=1)
    with start_fetching(hub, "mirror.SAVE_BYTES = 10_000") as process:
        try:
            while not list(hub.cache.glob("0/*-*")):
                assert process.poll() is None
                time.sleep(0.01)
            process.send_signal(fate)
            assert fetch(hub) == FILE
        finally:
            process.kill()
            over.set()
    assert bytes_sent(hub) == SIZE - 10_000


def test_a_write_that_fails_half_way_is_reported_and_not_recorded(hub):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    with start_fetching(hub, limit) as process:
        assert f"cannot write to the cache at {hub.cache}: File too large" in process.stderr.read().decode()
    assert fetch(hub) == FILE


def test_the_token_goes_to_the_hub_but_not_where_it_redirects(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    tokens = {}

    class Redirecting(Handler):
        def do_GET(self):
            tokens.setdefault(self.server, set()).add(self.headers.get("Authorization"))
            return (
                self.begin(302, 0, {"Location": store.url + PATH}) if self.server is hub else super().do_GET()
            )

    with serving(hub.root) as store:
        hub.RequestHandlerClass = store.RequestHandlerClass = Redirecting
        assert fetch(hub) == FILE
    assert tokens == {hub: {"Bearer secret"}, store: {None}}


@pytest.mark.parametrize("content", [FILE[:-1], b"<html>" * 99], ids=["truncated", "something else"])
def test_a_damaged_file_on_the_hub_leaves_nothing_in_the_cache(hub, content):
    (hub.root / "org/model/model.safetensors").write_bytes(content)
    with pytest.raises(DinError, match="is truncated, or is not a safetensors file"):
        fetch(hub)
    assert not list(hub.cache.parent.glob("*"))


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 5000)])
def test_records_are_not_believed_without_their_data(hub, damage):
    fetch(hub)
    damage(hub.cache / "data")
    with pytest.raises(DinError, match=f"remove {hub.cache} to fetch it again"):
        fetch(hub)
