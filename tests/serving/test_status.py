"""/admin/status, `din status` and `din chat`, at a URL and through a kubeconfig."""

import base64
import json
import os
import pty
import signal
import ssl
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest
from typer.testing import CliRunner

from din.cli import status as status_command
from din.cli.main import app
from din.cli.reach import finding
from din.cli.reach.target import Target
from din.errors import DinError
from din.machine import node_name
from din.spec.choices import Role
from din.transport.channels import LOOPBACK, reserve_port
from tests.support import kubectl
from tests.support.http import call
from tests.support.identities import authority, member
from tests.support.network import Gate, eventually
from tests.support.processes import have_gone
from tests.support.watched import (
    ADMIN_KEY,
    ANSWER_TOKENS,
    HARMLESS,
    MARKUP,
    USER_KEY,
    proxy_to,
    scheduler_without_a_model,
    status_of,
    watched_network,
)

CONDITION = {"type": "Ready", "status": "False", "reason": "CannotStart", "message": f"no image {MARKUP}"}


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with watched_network(tmp_path_factory.mktemp("watched")) as network:
        yield network


@pytest.fixture
def silent_url():
    with reserve_port(LOOPBACK) as holder:
        yield f"http://{LOOPBACK}:{holder.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path, monkeypatch, silent_url):
    """Writes a cluster with the network team/chat, whose schedulers are given as (name, ready, port)."""
    path = kubectl.install(tmp_path, monkeypatch)
    monkeypatch.setattr(finding, "LOCAL_URL", silent_url)

    def named(name, **labels):
        return {"metadata": {"name": name, "namespace": "team", "labels": labels}}

    def write(*schedulers, scheme="http", networks=("chat",), key=ADMIN_KEY):
        state = {"status": {"url": f"{scheme}://chat.team.svc:8000/v1", "conditions": [CONDITION]}}
        pods = [
            named(name, **{"app.kubernetes.io/component": "scheduler"})
            | {
                "port": port,
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]},
            }
            for name, ready, port in schedulers
        ]
        secrets = (
            [named("chat-api-key") | {"data": {"api-key": base64.b64encode(key.encode()).decode()}}]
            if key
            else []
        )
        found = [named(name) | state for name in networks]
        path.write_text(json.dumps({"inferencenetworks": found, "pods": pods, "secret": secrets}))
        return path

    return write


def din(*arguments, key=ADMIN_KEY, stdin=None, exits=0):
    result = CliRunner().invoke(app, arguments, stdin, {"DIN_API_KEY": key}, catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.stdout


def port_of(url):
    return int(url.rpartition(":")[2])


def test_the_snapshot_follows_a_request_and_marks_the_slowest_stage(network):
    before = status_of(network.url)
    ends = [(None, "front"), ("front", MARKUP), (MARKUP, None)]
    assert [(link["sender"], link["receiver"]) for link in before["links"]] == ends
    assert (before["state"], before["problem"], before["layer_count"]) == ("serving", None, 4)

    gate = Gate(network.executors[MARKUP], steps=2)
    gate.delay = 0.02
    (asking := threading.Thread(target=network.complete, args=([7] * 40, 6))).start()
    gate.wait()
    during = status_of(network.url)
    gate.open()
    asking.join()
    gate.delay = 0
    assert during["queue"] == {"running": 1, "waiting": 0, "preemptions": 0}
    for stage in during["stages"]:
        [executor] = stage["replicas"]
        assert (executor["kv_used_tokens"], executor["requests"], executor["node"]) == (64, 1, node_name())
        assert executor["kv_tokens"] >= 64 and 0 < executor["weight_bytes"] < executor["memory_bytes"]

    after = status_of(network.url)
    assert [stage["layers"] for stage in after["stages"]] == [[0, 1], [2, 3]]
    assert after["stages"][1]["step_ms"] >= 20
    slowest = max(after["stages"], key=lambda stage: stage["step_ms"])
    assert [stage for stage in after["stages"] if stage["slowest"]] == [slowest]
    assert all(link["source"] == "steps" and link["one_way_ms"] > 0 for link in after["links"])
    for figure in ("tokens_per_second", "first_token_ms", "token_gap_ms"):
        eventually(lambda figure=figure: any(each[figure] for each in status_of(network.url)["history"]))


def test_only_an_admin_sees_it(network):
    assert call(f"{network.url}/admin/status").status == 401
    for key, cause in [
        (USER_KEY, "needs an admin key"),
        ("wrong", "refuses the key"),
        ("", "set DIN_API_KEY"),
    ]:
        with pytest.raises(DinError, match=cause):
            din("status", "--url", network.url, key=key)


def test_names_stay_text_and_json_has_them_whole(network):
    shown = din("status", "--url", f"{network.url}/v1/")
    assert HARMLESS in shown and shown.replace("\n", "").isprintable()
    printed = din("status", "--url", network.url.removeprefix("http://"), "--json")
    assert printed.strip().isprintable()
    assert json.loads(printed)["stages"][1]["replicas"][0]["name"] == MARKUP


@pytest.mark.parametrize(
    "url", ["", "ftp://host", "http://", "http://host:port", "http://me:secret@host", "a b"]
)
def test_a_bad_url_is_named(url):
    with pytest.raises(DinError, match="--url takes"):
        finding.reach(Target(url=url))


def test_it_answers_while_the_model_cannot_be_opened(tmp_path):
    with scheduler_without_a_model(tmp_path) as url:
        eventually(lambda: status_of(url)["state"] == "unavailable")
        assert status_of(url)["problem"] in din("status", "--url", url, exits=1)


def test_a_kubeconfig_leads_to_the_leader_over_https(network, cluster, silent_url, tmp_path):
    identity = member(authority())
    (pem := tmp_path / "tls.pem").write_bytes(identity.certificate + identity.key)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
    with proxy_to(network.url, tls=tls) as front:
        path = cluster(("standby", False, port_of(silent_url)), ("leader", True, front.port), scheme="https")
        shown = din("status", "chat", "-n", "team", "--kubeconfig", str(path), key="for another network")
        with pytest.raises(DinError, match="SSL_CERT_FILE"):
            din("status", "--url", f"https://{LOOPBACK}:{front.port}")
    assert "at team/chat: serving" in shown and "CannotStart" in shown
    tunnel = int((tmp_path / "tunnel.pid").read_text())
    eventually(lambda: have_gone([tunnel]))


def test_with_no_name_it_takes_the_only_network(network, cluster):
    cluster(("leader", True, port_of(network.url)), key=None)
    assert HARMLESS in din("chat", stdin="hello", key=USER_KEY)
    with pytest.raises(DinError, match="set DIN_API_KEY, since the Secret chat-api-key"):
        din("chat", "-n", "team", stdin="hello", key="")
    cluster(networks=["one", "two"])
    with pytest.raises(DinError, match=r"din serve.* one -n team, two -n team"):
        din("status")


def test_a_watch_shows_conditions_until_a_scheduler_answers(network, cluster, silent_url, monkeypatch):
    cluster(("gone", True, port_of(silent_url)))
    assert f"no image {HARMLESS}" in din("status", "chat", "-n", "team", exits=1)

    monkeypatch.setattr(status_command, "WATCH_SECONDS", 0)
    with closing(finding.reach(Target("chat", namespace="team"))) as connection:
        reports = status_command.follow(connection)
        first = json.loads(next(reports).to_json())
        assert (first["state"], first["conditions"]) == ("no answer", [CONDITION])
        cluster(("successor", True, port_of(network.url)))
        assert next(reports).can_serve


def test_a_piped_message_gets_only_its_answer(network):
    with proxy_to(network.url, "/team") as front:
        chat = ["chat", "--url", f"{LOOPBACK}:{front.port}/team", "--system", "be brief", "--model"]
        answer = din(*chat, "alias", stdin=b"\xef\xbb\xbfone\r\ntwo\r\n", key=USER_KEY)
        for model, stdin, cause in [
            ("nobody", "hi", "it has .*alias"),
            ("alias", " \n", "empty"),
            ("alias", b"\xff", "UTF-8"),
        ]:
            with pytest.raises(DinError, match=cause):
                din(*chat, model, stdin=stdin)
    assert answer.count(HARMLESS) == ANSWER_TOKENS and answer.removesuffix("\n").isprintable()
    [body] = front.bodies
    assert (body["model"], [each["content"] for each in body["messages"]]) == (
        "alias",
        ["be brief", "one\ntwo"],
    )


def test_ctrl_c_stops_an_answer_and_the_conversation_goes_on(network):
    gate, (terminal, its_side), shown = Gate(network.executors["front"], steps=2), pty.openpty(), bytearray()

    def read_until(text, times=1):
        while shown.count(text.encode()) < times:
            shown.extend(os.read(terminal, 4096))

    # It also shows that neither command needs what is slow to import.
    program = (
        "import signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler); "
        "sys.modules.update(torch=None, grpc=None, fastapi=None, kubernetes=None); "
        "import din.cli.status, din.cli.reach.cluster; from din.cli.main import main; main()"
    )
    with proxy_to(network.url) as front, os.fdopen(terminal, "wb", buffering=0) as keyboard:
        command = [sys.executable, "-c", program, "chat", "--url", f"{LOOPBACK}:{front.port}"]
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], its_side)
        chat = subprocess.Popen(command, env=os.environ | {"DIN_API_KEY": USER_KEY}, **streams)
        os.close(its_side)
        try:
            read_until("\n> ")
            keyboard.write(b"first\n")
            read_until(HARMLESS, 2)
            eventually(lambda: psutil.Process(chat.pid).status() == psutil.STATUS_SLEEPING)
            chat.send_signal(signal.SIGINT)
            read_until("\n> ", 2)
            gate.open()
            keyboard.write(b"second\n")
            read_until("\n> ", 3)
            keyboard.write(b"/exit\n")
            assert chat.wait() == 0
        finally:
            gate.open()
            chat.kill()
    assert b"(stopped)" in shown and b"\x1b]0" not in shown
    asked, answered, again = (each["content"] for each in front.bodies[1]["messages"])
    assert (asked, answered.count(MARKUP), again) == ("first", 2, "second")


def test_a_lost_stage_is_shown_until_it_is_replaced(network):
    network.remove("front")
    eventually(lambda: status_of(network.url)["recoveries"])
    assert status_of(network.url)["stages"][0]["replicas"] == []
    shown = din("status", "--url", network.url, exits=1)
    assert "no executor serves layers 0-1" in shown and "missing" in shown and "not over" in shown

    network.add("front", 0, 1)
    network.add("far", 0, 3, role=Role.PREFILL, site="edge")
    [recovery] = status_of(network.url)["recoveries"]
    assert (recovery["node_id"], recovery["layers"]) == ("front", [0, 1]) and recovery["seconds"] > 0

    def probed():
        links = status_of(network.url)["links"]
        return {(each["sender"], each["receiver"]) for each in links if each["source"] == "probes"}

    eventually(lambda: {(None, "far"), ("far", None), ("far", "front")} <= probed())
    shown = din("status", "--url", network.url)
    assert "prefill" in shown and f"{node_name()} at edge" in shown
