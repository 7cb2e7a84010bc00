"""The chart's alert rules and dashboard, as promtool sees them."""

import json
import re
from pathlib import Path

import yaml

from tests.support.promtool import promtool

MONITORING = Path(__file__).parents[2] / "charts/din/monitoring"
RULES = {
    rule["alert"]: rule
    for rule in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
}
OPERATOR = 'up{job="din-operator"}'
# For each alert, series by the minute that must raise it by minute 20, and nearly the same that must not.
CASES = {
    "DinSchedulersDown": (
        {'up{job="din-scheduler",pod="a"}': "1 0x20", 'up{job="din-scheduler",pod="b"}': "0x20"},
        {'up{job="din-scheduler",pod="a"}': "1x20", 'up{job="din-scheduler",pod="b"}': "0x20"},
    ),
    "DinSchedulersDoNotStart": (
        {"din_operator_unstarted_networks{}": "0 1x20"},
        {"din_operator_unstarted_networks{}": "0x15 1x5"},
    ),
    "DinNotServing": (
        {'din_serving{pod="leader"}': "1 0x20", 'din_serving{pod="standby"}': "0x20"},
        {'din_serving{pod="leader"}': "1x15 0x5", 'din_serving{pod="standby"}': "0x20"},
    ),
    "DinRequestsFail": (
        {'din_responses_total{status="200"}': "0+90x20", 'din_responses_total{status="503"}': "0+10x20"},
        {'din_responses_total{status="429"}': "0+99x20", 'din_responses_total{status="500"}': "0+1x20"},
    ),
    "DinRequestsWait": ({"din_requests_waiting{}": "3x20"}, {"din_requests_waiting{}": "3x9 0 3x10"}),
    "DinKvCacheThrashes": ({"din_preemptions_total{}": "0+1x20"}, {"din_preemptions_total{}": "0x17 50x3"}),
    "DinBreakersKeepOpening": (
        {"din_breaker_trips_total{}": "0x15 1+1x4"},
        {"din_breaker_trips_total{}": "7x15 8x4"},
    ),
    "DinExecutorsKeepBeingLost": (
        {"din_lost_executors_total{}": "0x10 1 2 0 1 2x6"},  # across a new scheduler
        {"din_lost_executors_total{}": "0x10 1x10"},
    ),
    "DinLinkDegraded": (
        {'din_link_degraded{sender="a",receiver="b"}': "0x10 1x10"},
        {'din_link_degraded{sender="a",receiver="b"}': "0x17 1x3"},
    ),
    "DinOperatorDown": ({OPERATOR: "1 0x20"}, {OPERATOR: "1x17 0x3"}),
    "DinReconcilesFail": (
        {'din_operator_reconcile_errors_total{kind="ShardGroup"}': "0+2x20"},
        {'din_operator_reconcile_errors_total{kind="ShardGroup"}': "0x15 9x5"},
    ),
}


def test_each_alert_fires_for_its_trouble_alone_and_says_what_to_do(tmp_path):
    def case(series, firing):
        given = [
            {"series": name.replace("{", '{namespace="ml",network="chat",'), "values": values}
            for name, values in ({OPERATOR: "1x20"} | series).items()
        ]
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "20m",
            "exp_samples": samples,
        }
        return {"interval": "1m", "input_series": given, "promql_expr_test": [check]}

    assert CASES.keys() == RULES.keys()
    assert all(rule["annotations"].keys() == {"summary", "description"} for rule in RULES.values())
    tests = [each for name, (bad, fine) in CASES.items() for each in (case(bad, [name]), case(fine, []))]
    tests += [case({OPERATOR: "1x9 stale"}, ["DinOperatorDown"]), case({OPERATOR: "1x16 stale _ 1x1"}, [])]
    (path := tmp_path / "tests.yaml").write_text(
        json.dumps({"rule_files": [str(MONITORING / "alerts.yaml")], "tests": tests})
    )
    promtool("check", "rules", MONITORING / "alerts.yaml")
    promtool("test", "rules", path)


def test_every_query_of_the_dashboard_parses(tmp_path):
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    variables = {each["name"] for each in dashboard["templating"]["list"]}
    assert set(re.findall(r"\$(\w+)", json.dumps(dashboard))) <= variables | {"__rate_interval", "__all"}
    rules = [
        {"record": f"query{n}", "expr": each.replace("$__rate_interval", "1m")}
        for n, each in enumerate(queries)
    ]
    (path := tmp_path / "queries.yaml").write_text(
        json.dumps({"groups": [{"name": "dashboard", "rules": rules}]})
    )
    assert f"{len(queries)} rules found" in promtool("check", "rules", path)
