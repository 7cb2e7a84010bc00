"""Keys and their limits, the queue's bound, and what else guards the HTTP port."""

import http.client
import json
import logging
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import openai
import pytest
import yaml

from din.access import audit
from din.access.server import HttpOptions, HttpPort
from din.errors import DinError
from din.transport.certificates import issue, new_authority
from tests.support.http import call
from tests.support.models import random_prompt
from tests.support.network import Gate, Network, eventually

PROMPT = random_prompt(12)
KEYS = [
    {"name": "web", "key": "secret-web"},
    {"name": "batch", "key": "secret-batch", "priority": 5},
    {"name": "few", "key": "secret-few", "requestsPerMinute": 1},
    {"name": "short", "key": "secret-short", "tokensPerMinute": 100},
]


@pytest.fixture(autouse=True)
def _no_pause_between_looks(monkeypatch):
    monkeypatch.setattr("din.access.rereading.LOOK_SECONDS", 0)


@pytest.fixture(scope="module")
def network(checkpoint, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.yaml"
    keys.write_text(yaml.dump(KEYS))
    with Network(
        checkpoint(), stages=1, http=HttpOptions(key="secret-admin", keys=keys), queueLength=4
    ) as running:
        yield running


@pytest.fixture(scope="module")
def keyless(checkpoint):
    with Network(checkpoint(), stages=1) as running:
        yield running


def get(network, name, path):
    return call(network.url + path, headers={"Authorization": f"Bearer secret-{name}"})


def complete(network, name, **fields):
    body = {"prompt": PROMPT, "max_tokens": 2, "ignore_eos": True} | fields
    return call(f"{network.url}/v1/completions", body, {"Authorization": f"Bearer secret-{name}"})


def connect(network):
    address = urlsplit(network.url)
    return socket.create_connection((address.hostname, address.port), timeout=60)


def test_a_key_guards_everything_but_health_and_an_admin_key_the_admin_calls(network):
    assert call(f"{network.url}/health").status == 200
    for path in (
        "/v1/models",
        "/v1/completions",
        "/tokenize",
        "/metrics",
        "/admin/keys",
        "/openapi.json",
        "/no",
    ):
        for given in ("", "Bearer", "Bearer secret-we", "Bearer sécret-web", "Basic secret-web"):
            reply = call(network.url + path, headers={"Authorization": given})
            assert (reply.status, reply.error["code"]) == (401, "invalid_api_key")
    for path in ("/metrics", "/admin/keys", "/%61dmin/keys"):
        assert [get(network, name, path).status for name in ("web", "admin")] == [403, 200]


def test_keys_change_without_a_restart_and_a_bad_change_loses_none(network, caplog):
    def statuses():
        return [get(network, name, "/v1/models").status for name in ("web", "new", "admin")]

    try:
        text = "- name: web\r\n  key: secret-new  \r\n\r\n"
        network.http.keys.write_bytes(text.encode("utf-8-sig"))
        assert statuses() == [401, 200, 200]
        for bad in ("- {name: web, key: secret-web, limit: 5}", "- {key: 'secret-web", yaml.dump(KEYS * 2)):
            network.http.keys.write_text(bad)
            assert statuses() == [401, 200, 200]
        assert (caplog.text.count("a change is not taken"), "secret-" in caplog.text) == (3, False)
    finally:
        network.http.keys.write_text(yaml.dump(KEYS))
    assert statuses() == [200, 401, 200]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no API key"),
        ("web: secret", "must be a list of keys"),
        ("- {name: a}", "entry 1: key: Field required"),
        ("- {name: a, key: k, tokensPerMinute: 0}", "entry 1: tokensPerMinute"),
        ("- {name: a, key: k, key:secret}", "entry 1 may have only the fields name, key, requestsPerMinute"),
        ("- {name: a, key: *secret}", "is not valid YAML at line 1"),
        ("[{name: a, key: k}, {name: b, key: k}]", "the key of a is another's too"),
    ],
)
def test_bad_keys_are_refused_at_the_start(tmp_path, text, message):
    (tmp_path / "keys.yaml").write_text(text)
    with pytest.raises(DinError, match=message) as refusal:
        HttpPort(HttpOptions(keys=tmp_path / "keys.yaml"))
    assert "secret" not in str(refusal.value).replace(str(tmp_path), "")


def test_a_key_past_its_requests_is_told_when_to_come_back(network):
    first, second = complete(network, "few"), complete(network, "few")
    assert (first.status, first.headers["x-ratelimit-remaining-requests"]) == (200, "0")
    assert (second.status, second.error["code"]) == (429, "rate_limit_exceeded")
    assert 0 < int(second.headers["Retry-After"]) <= 60
    assert complete(network, "web").status == 200


def test_a_key_is_charged_for_the_tokens_that_it_used(network):
    assert "this needs 112 tokens, and the key may use 100" in complete(network, "short", max_tokens=100).text
    assert complete(network, "short", max_tokens=88, stop="t").status == 200  # most of it comes back
    assert complete(network, "short", max_tokens=70).status == 200
    assert complete(network, "short", max_tokens=88).error["code"] == "rate_limit_exceeded"
    [short] = [
        key for key in json.loads(get(network, "admin", "/admin/keys").text)["data"] if key["name"] == "short"
    ]
    assert short["usage"] == {"requests": 4, "prompt_tokens": 24, "cached_tokens": 0, "completion_tokens": 71}


def test_only_an_admin_may_ask_for_more_than_its_priority(network):
    asked = [("batch", 4), ("batch", 5), ("batch", 9), ("admin", -9)]
    assert [complete(network, name, priority=priority).status for name, priority in asked] == [
        403,
        200,
        200,
        200,
    ]


def test_one_key_cannot_see_what_another_has_cached(network):
    replies = [complete(network, name, prompt=random_prompt(70)) for name in ("web", "batch", "web")]
    assert [json.loads(each.text)["usage"]["prompt_tokens_details"]["cached_tokens"] for each in replies] == [
        0,
        0,
        64,
    ]


def test_a_full_queue_refuses_at_once_and_leaves_room_for_another_key(checkpoint, network):
    http, long = HttpOptions(key="secret-admin", keys=network.http.keys), random_prompt(500)
    with (
        Network(checkpoint(), 1, kv_tokens=2048, http=http, queueLength=4) as small,
        ThreadPoolExecutor(20) as clients,
    ):
        gate, taken = Gate(small.executors["stage0"], steps=0), []

        def send(name):
            taken.append(clients.submit(complete, small, name, prompt=[len(taken), *long]))
            eventually(
                lambda: sum(v for k, v in small.metrics().items() if "din_requests_" in k) == len(taken)
            )

        try:
            while small.metrics()["din_requests_waiting"] < 4:
                send("web")
            refused = complete(small, "web")
            assert (refused.status, refused.error["code"], refused.headers["Retry-After"]) == (
                429,
                "queue_full",
                "5",
            )
            send("batch")
        finally:
            gate.open()
        assert {each.result().status for each in taken} == {200}
        assert (
            complete(small, "web", n=100).status == 200
        )  # more than the queue holds, but its key's only one


def test_the_audit_log_says_who_used_how_much_and_nothing_holds_a_secret(network, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "din")
    monkeypatch.setattr(audit.log, "propagate", True)
    reply = complete(network, "web", prompt="t222 t223", user="t224", logit_bias={225: 100})
    assert "t225" in reply.text
    assert complete(network, "web", prompt="t222", model="t224").status == 404
    monkeypatch.setattr("din.access.replies.Reply._content", lambda _, choice: {}[choice.texts[0]])
    assert complete(network, "web", prompt="t222", logit_bias={225: 100}).status == 500

    def lines():
        return [json.loads(each.getMessage()) for each in caplog.records if each.name == "din.audit"]

    eventually(lambda: 500 in [line["status"] for line in lines()])
    first = next(line for line in lines() if line["request_id"] == reply.headers["x-request-id"])
    assert [first[name] for name in ("key", "status", "prompt_tokens", "completion_tokens")] == [
        "web",
        200,
        2,
        2,
    ]
    shown = caplog.text + get(network, "admin", "/metrics").text + get(network, "admin", "/admin/keys").text
    assert ("KeyError" in shown, "t22" in shown, "secret-" in shown) == (True, False, False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Origin": "https://pages.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "[bad"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
    ids=str,
)
def test_without_a_key_pages_of_other_origins_are_refused(keyless, headers, status):
    assert (
        call(f"{keyless.url}/v1/completions", {"prompt": PROMPT, "max_tokens": 1}, headers).status == status
    )


def test_endless_headers_are_refused_before_any_key_is_read(network):
    with connect(network) as client:
        client.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 2**16)
        assert client.recv(99).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_reads_nothing_keeps_its_place_and_holds_up_nobody(keyless, stream):
    body = json.dumps({"prompt": random_prompt(400), "echo": True, "logprobs": 20, "n": 3, "stream": stream})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    keyless.scheduler.http._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with connect(keyless) as deaf:
        deaf.sendall((head + body).encode())
        assert deaf.recv(12) == b"HTTP/1.1 200"
        assert len(keyless.generate(PROMPT, 20)) == 20
        eventually(lambda: keyless.pages_used() == 0)
        eventually(lambda: keyless.scheduler._api._queue.open.total() == 3)
    eventually(lambda: keyless.scheduler._api._queue.open.total() == 0)


def test_https_follows_its_files(checkpoint, tmp_path):
    options = HttpOptions(key="k", tls_certificate=tmp_path / "tls.crt", tls_key=tmp_path / "tls.key")

    def renew():
        now, day = datetime.now(UTC), timedelta(days=1)
        authority = new_authority("test", now, day)
        identity = issue(authority, "test", now, day)
        options.tls_certificate.write_bytes(identity.certificate)
        options.tls_key.write_bytes(identity.key)
        trust = ssl.create_default_context(cadata=authority.certificate.decode())
        trust.check_hostname = False
        return trust

    def status(trust):
        connection = http.client.HTTPSConnection(urlsplit(network.url).netloc, context=trust)
        with closing(connection):
            connection.request("GET", "/health")
            return connection.getresponse().status

    first = renew()
    with Network(checkpoint(), stages=1, http=options) as network:
        assert status(first) == 200
        second = renew()
        with pytest.raises(ssl.SSLCertVerificationError):
            status(first)
        assert status(second) == 200
        options.tls_key.write_text("half written")
        with network.client.copy(api_key="k", http_client=openai.DefaultHttpxClient(verify=second)) as client:
            assert client.completions.create(model="alias", prompt=PROMPT, max_tokens=1).choices
    with pytest.raises(DinError, match="are not a certificate and its key"):
        HttpPort(options)
