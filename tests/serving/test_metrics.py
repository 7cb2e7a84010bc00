"""What Prometheus reads, and that the dashboard, the alerts and the docs name nothing else."""

import re
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.parser import text_string_to_metric_families

from din.access.learning.meters import Meters
from din.access.server import HttpOptions
from din.cli.scheduler import Scheduler, SchedulerOptions
from din.transport.channels import LOOPBACK, reserve_port
from din_operator.metrics import metered_passes, unstarted_counter
from tests.support.http import call
from tests.support.models import random_prompt
from tests.support.network import Network, eventually, on_loop, read_metrics
from tests.support.promtool import promtool
from tests.support.streams import fence

ROOT = Path(__file__).parents[2]
KEY = "the-admins-key"


def test_tokens_stages_and_recoveries_are_counted_and_a_lost_executor_leaves_no_series(checkpoint):
    with Network(checkpoint(), stages=2) as network:
        for _ in range(2):
            network.generate(random_prompt(70), 10)
        eventually(lambda: network.metrics()["din_responses_total", "200"] == 2)
        seen = network.metrics()
        for each in ("time_to_first_token", "queue", "answer"):
            assert seen[f"din_{each}_seconds_count"] == 2
        assert seen["din_time_between_tokens_seconds_bucket", "+Inf"] == 18
        assert (seen["din_tokens_total", "prompt"], seen["din_tokens_total", "cached"]) == (140, 64)
        assert seen["din_stage_seconds_count", "stage1", "prefill"] >= 2
        assert seen["din_stage_seconds_count", "stage1", "decode"] == 18
        computing = sum(seen["din_stage_seconds_sum", each, "decode"] for each in ("stage0", "stage1"))
        transit, whole = (
            seen["din_step_transit_seconds_sum", "decode"],
            seen["din_step_seconds_sum", "decode"],
        )
        assert computing + transit == pytest.approx(whole)

        async def trip():
            (inner := network.scheduler.service.network).engine.trip(inner.registry["stage1"].replica, "slow")

        on_loop(trip()).result()
        fence(network, "stage1")
        seen = network.metrics()
        assert not [name for name in seen if "stage1" in name]
        counts = (
            "din_serving",
            "din_breaker_trips_total",
            "din_lost_executors_total",
            "din_recovery_seconds_count",
        )
        assert [seen[name] for name in counts] == [0, 1, 1, 0]
        network.add("spare", 2, 3)
        seen = network.metrics()
        assert ([seen[name] for name in counts], seen["din_breaker_open", "spare"]) == ([1, 1, 1, 1], 0)
        [recovery] = network.scheduler.service.network.recoveries
        assert (recovery.node_id, recovery.seconds) == ("stage1", seen["din_recovery_seconds_sum"])


def test_without_a_model_it_answers_and_its_own_port_needs_no_key(tmp_path):
    port = (holder := reserve_port(LOOPBACK)).getsockname()[1]

    async def make():
        return Scheduler(SchedulerOptions(str(tmp_path), http=HttpOptions(key=KEY, metrics_port=port)))

    scheduler = on_loop(make()).result()
    running, url = on_loop(scheduler.run()), scheduler.http.url
    try:
        assert (
            call(f"{url}/v1/completions", {"prompt": "a"}, {"Authorization": f"Bearer {KEY}"}).status == 503
        )
        eventually(lambda: read_metrics(url, KEY)["din_responses_total", "503"])
        assert call(f"{url}/metrics").status == 401
        seen = read_metrics(f"http://{LOOPBACK}:{port}")
        assert (seen["din_leading"], seen["din_serving"], seen["din_responses_total", "503"]) == (0, 0, 1)
    finally:
        scheduler.stop()
        running.result()
        holder.close()


def test_all_that_is_named_is_exported_and_all_that_is_exported_is_documented(checkpoint):
    with Network(checkpoint(), cascade={"url": f"http://{LOOPBACK}"}) as network:
        eventually(lambda: ("din_cascade_requests_total", "kept") in network.metrics())
        promtool("check", "metrics", stdin=(text := call(f"{network.url}/metrics").text))
    metered_passes(None, registry := CollectorRegistry())
    unstarted_counter(None, registry)
    Meters(registry, tenants=list)
    endings = {
        "counter": ["_total"],
        "gauge": [""],
        "summary": ["", "_sum", "_count"],
        "histogram": ["", "_sum", "_count", "_bucket"],
    }
    families = [*text_string_to_metric_families(text), *registry.collect()]
    exported = [
        [each.name + end for end in endings[each.type]] for each in families if each.name.startswith("din_")
    ]

    def named_in(*patterns):
        texts = (path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
        return set(re.findall(r"\bdin_(?!operator\b|pb2)\w+", " ".join(texts)))

    named = named_in("charts/din/monitoring/*", "docs/*.md", "README.md")
    assert not named - {name for names in exported for name in names}
    assert not {names[0] for names in exported} - named_in("docs/observing.md")
