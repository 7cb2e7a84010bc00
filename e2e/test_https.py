"""A user asks for HTTPS before they have a certificate, supplies one, and later renews it."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from din.transport.certificates import new_key
from e2e.kube import CommandError, eventually
from e2e.network import QUESTION

pytestmark = pytest.mark.long


def store_certificate(network, name):
    """Self-signed, for the network's Service. Returns it."""
    pem, host = new_key(), f"{network.name}.{network.kubectl.namespace}.svc"
    key, now = serialization.load_pem_private_key(pem, None), datetime.now(UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={host}"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - day)
        .not_valid_after(now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
        .decode()
    )
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "kubernetes.io/tls"}
    network.kubectl.apply(secret | {"stringData": {"tls.crt": certificate, "tls.key": pem.decode()}})
    return certificate


def test_the_same_answer_comes_over_tls_and_a_renewal_restarts_nothing(tiny, hub):
    answer, executors = tiny.answer(), tiny.processes("executor")
    key = tiny.kubectl.secret("tiny-api-key")["api-key"]
    request = json.dumps({"model": tiny.name, "messages": QUESTION, "temperature": 0, "max_tokens": 16})

    def ask(url, certificate):
        reply = hub.run_script("call_https.py", f"{url}/chat/completions", key, certificate, request)
        return json.loads(reply)["choices"][0]["message"]["content"]

    tiny.edit(tlsSecret={"name": "front"})
    assert "kubectl create secret tls front" in tiny.condition("CannotStart")
    assert tiny.answer() == answer

    first = store_certificate(tiny, "front")
    tiny.wait_until_ready()
    url, schedulers = tiny.kubectl.get(tiny.target)["status"]["url"], tiny.processes("scheduler")
    assert url.startswith("https://")
    assert eventually(lambda: ask(url, first), timeout=30) == answer
    with pytest.raises(CommandError, match=r"RemoteDisconnected|ConnectionReset"):
        ask(url.replace("https", "http"), first)

    renewed = store_certificate(tiny, "front")
    tiny.hurry()
    assert eventually(lambda: ask(url, renewed), timeout=30) == answer
    assert (tiny.processes("scheduler"), tiny.processes("executor")) == (schedulers, executors)
