"""One request's id, in the logs and in a trace, through every stage."""

import json
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import pytest

from din import logs
from din.access import audit
from din.scheduling.copying.sharing import Costs
from din.spec.choices import Role
from tests.support.cloud import Cloud
from tests.support.collector import Collector, attributes
from tests.support.http import call
from tests.support.models import random_prompt
from tests.support.network import Gate, Network, eventually
from tests.support.streams import fence

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


@pytest.fixture
def collector(monkeypatch):
    with Collector() as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "300")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield server


@pytest.fixture
def grep(caplog, monkeypatch):
    """The lines of all the network's logs that have this text."""
    caplog.set_level(logging.INFO, "din")
    monkeypatch.setattr(audit.log, "propagate", True)

    def matching(text):
        lines = (
            each.getMessage() if each.name == "din.audit" else logs.JsonLines().format(each)
            for each in caplog.records
        )
        return [json.loads(line) for line in lines if text in line]

    return matching


def ask(network, headers, prompt="t10 t11 t12", count=3):
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
    return call(f"{network.url}/v1/completions", body, headers)


def stages_in(lines):
    return Counter(line["executor"] for line in lines if line["logger"] == "din.execution.arrivals")


def test_a_failover_shows_once_in_each_log_and_in_the_callers_trace(checkpoint, collector, grep):
    with Network(checkpoint(), stages=2) as network, ThreadPoolExecutor() as threads:
        gate = Gate(network.executors["stage1"], steps=8)
        headers = {"X-Request-Id": "order-17", "traceparent": TRACEPARENT}
        answering = threads.submit(ask, network, headers, "t222 " * 150, 60)
        gate.wait()
        eventually(lambda: stages_in(grep("order-17"))["stage1"])
        fence(network, "stage1")
        network.add("spare", 2, 3)
        gate.open()
        reply = answering.result()
        spans = eventually(lambda: collector.spans("order-17"))
        eventually(lambda: stages_in(grep("order-17"))["spare"] and grep('"din.audit"'))

    assert (reply.headers["x-request-id"], json.loads(reply.text)["id"][-9:]) == ("order-17", "-order-17")
    lines = grep("order-17")
    assert stages_in(lines) == {"stage0": 1, "stage1": 1, "spare": 1}
    assert [line["route"] for line in lines if "route" in line] == [["stage0", "stage1"], ["stage0", "spare"]]
    assert [line["executor"] for line in lines if "failing over" in line["message"]] == ["stage1"]
    assert [(line["status"], line["trace_id"]) for line in lines if "status" in line] == [(200, TRACE)]
    assert len(lines) == 7

    names = {span.span_id.hex(): span.name for span in spans} | {PARENT: "caller"}
    tree = {
        (names[each.parent_span_id.hex()], each.name, attributes(each).get("din.executor")): each
        for each in spans
    }
    root = "POST /v1/completions"
    assert tree.keys() == {
        ("caller", root, None),
        *((root, name, None) for name in ("queue", "prefill", "decode")),
        (root, "failover", "stage1"),
        *((phase, "stage 0-1", "stage0") for phase in ("prefill", "decode")),
        *((phase, "stage 2-3", "stage1") for phase in ("prefill", "decode")),
        ("decode", "stage 2-3", "spare"),
    }
    assert ({span.trace_id.hex() for span in spans}, len(spans)) == ({TRACE}, len(tree))
    assert attributes(tree["decode", "stage 0-1", "stage0"])["din.steps"] >= 59
    assert attributes(tree["caller", root, None])["gen_ai.usage.output_tokens"] == 60
    queue, prefill, decode = (tree[root, name, None] for name in ("queue", "prefill", "decode"))
    assert (queue.end_time_unix_nano, prefill.end_time_unix_nano) == (
        prefill.start_time_unix_nano,
        decode.start_time_unix_nano,
    )
    assert (
        decode.start_time_unix_nano
        < tree[root, "failover", "stage1"].end_time_unix_nano
        <= decode.end_time_unix_nano
    )
    assert attributes(collector.batches[0].resource)["service.name"] == "din"
    assert ("t222" in str(collector.batches), grep("t222")) == (False, [])


def test_failures_name_the_request_and_odd_headers_are_passed_over(checkpoint, collector, grep):
    with Network(checkpoint(), stages=2) as network:
        for odd in ("two words", 'a"b', "../up", "x" * 129, "é"):
            reply = ask(network, {"X-Request-Id": odd, "traceparent": f"00-{'0' * 32}-{PARENT}-01"}, count=1)
            assert (reply.status, len(made := reply.headers["x-request-id"])) == (200, 32)
        assert sum(not span.parent_span_id for span in eventually(lambda: collector.spans(made))) == 1

        assert (
            ask(network, {"X-Request-Id": "unsampled", "traceparent": TRACEPARENT[:-1] + "0"}).status == 200
        )
        with patch.object(
            network.executors["stage1"]._runner.stage, "run", side_effect=RuntimeError("broken")
        ):
            assert ask(network, {"X-Request-Id": "doomed"}).status == 500
        [root] = [span for span in eventually(lambda: collector.spans("doomed")) if not span.parent_span_id]
        assert (root.status.code, collector.spans("unsampled")) == (root.status.STATUS_CODE_ERROR, None)
        [ended] = eventually(lambda: [line for line in grep("doomed") if "status" in line])
        assert ended["error"] == root.status.message == "layers 2-3 failed: RuntimeError: broken"
        [failed] = [line for line in grep("doomed") if "step" in line]
        assert failed["executor"] == "stage1"
        assert "din.execution.failures" in [line["logger"] for line in grep(f"step {failed['step']} failed")]

        collector.called.clear()
        collector.answers.clear()
        ask(network, {})
        eventually(collector.called.is_set)
        assert ask(network, {"X-Request-Id": "late"}).status == 200
    assert collector.spans("late") is None  # it served and stopped while the collector hung
    collector.answers.set()
    eventually(lambda: collector.spans("late"))


def test_prefill_executors_log_it_too_and_an_untrusted_site_does_not(checkpoint, grep, monkeypatch):
    monkeypatch.setattr(Costs, "is_too_far", lambda *_: False)  # a starved machine measures a slow link
    with Network(checkpoint(), sites=[{"name": "edge", "trusted": True}, {"name": "cloud"}]) as network:
        assert network.scheduler._api.tracing is None
        for name, start, end, site in [
            ("first", 0, 0, "edge"),
            ("middle", 1, 2, "cloud"),
            ("last", 3, 3, "edge"),
        ]:
            network.add(name, start, end, site=site)
        network.add("prefill", 0, 3, site="edge", role=Role.PREFILL)
        network.complete(random_prompt(300), 4, n=2, extra_headers={"X-Request-Id": "alice"})
        eventually(lambda: len(stages_in(grep("alice"))) >= 3)
    assert stages_in(grep("alice")) == {"first": 1, "last": 1, "prefill": 1}
    assert ["first", "middle", "last"] in [line.get("route") for line in grep("alice")]


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_cascade_passes_both_ids_on(checkpoint, request, is_traced):
    collector = is_traced and request.getfixturevalue("collector")
    with ExitStack() as stack:
        cloud = stack.enter_context(Cloud())
        cascade = {"url": cloud.url, "threshold": 1, "timeoutSeconds": 120}
        network = stack.enter_context(Network(checkpoint(), stages=1, cascade=cascade))
        reply = ask(network, {"X-Request-Id": "onward", "traceparent": TRACEPARENT})
        spans = eventually(lambda: collector.spans("onward")) if collector else []
    parent = next((span.span_id.hex() for span in spans if span.name.startswith("POST")), PARENT)
    heard = cloud.calls[0].headers
    assert (reply.headers["x-din-cascade"], heard["x-request-id"]) == ("passed", "onward")
    assert heard["traceparent"] == f"00-{TRACE}-{parent}-01"
