"""A gated model is used, with some mistakes. Then someone reads all that is not a Secret."""

import base64
import secrets

import openai
import pytest

from e2e.kube import eventually, name_of
from e2e.model import TINY

GATED = "tiny/gated"
READABLE = "din,shardgroups,pods,events,services,leases,networkpolicies"


def test_no_log_event_or_status_has_a_prompt_an_answer_a_key_or_a_token(
    kubectl, network_named, hub, operator
):
    token, wrong_token = (f"hf_{secrets.token_hex(16)}" for _ in range(2))
    password, prompt, wrong_key, listed_key = (secrets.token_hex(16) for _ in range(4))
    hub.publish_gated(GATED, TINY, token)
    values = {"right": token, "wrong": wrong_token, "password": password}
    kubectl("create", "secret", "generic", "hub", *(f"--from-literal={k}={v}" for k, v in values.items()))
    network, seen = network_named("private"), []

    def look():
        seen.append(kubectl("get", READABLE, "--output=json"))
        seen.extend(
            kubectl("logs", name_of(pod)) for pod in network.pods("scheduler") + network.pods("executor")
        )

    for key, reason in (("password", "Refused"), ("wrong", "ModelUnavailable"), ("right", "Ready")):
        network.apply(model={"id": GATED, "tokenSecret": {"name": "hub", "key": key}})
        network.condition(reason)
        look()

    with network.client() as client:
        request = {"model": GATED, "messages": [{"role": "user", "content": prompt}], "max_tokens": 24}
        answer = client.chat.completions.create(**request, temperature=0).choices[0].message.content
        with pytest.raises(openai.BadRequestError):
            client.chat.completions.create(**request, temperature=prompt)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key=wrong_key).chat.completions.create(**request)

    unparsable = f"- {{name: team, key: {listed_key}, admin: [}}"
    kubectl.patch("secret/private-api-key", {"stringData": {"keys.yaml": unparsable}})
    network.hurry()
    eventually(lambda: network.answer() and "keys.yaml" in kubectl("logs", name_of(network.leader())), 30)

    # A write that the API server refuses, with private keys in it.
    private_key = kubectl.secret("private-identity")["tls.key"]
    kubectl.patch("secret/private-identity", {"immutable": True})
    kubectl("annotate", network.target, "din.dev/rotate-ca=now")
    assert "immutable" in network.condition("Refused")

    look()
    seen.append(operator("logs", "deployment/din-operator"))
    assert f"Secret {kubectl.namespace}/private-identity" in seen[-1]
    words = [token, wrong_token, password, prompt, wrong_key, listed_key, client.api_key, answer.strip()]
    words += ["PRIVATE KEY", private_key.splitlines()[2]]
    encoded = [base64.b64encode(word.encode()).decode()[:32] for word in (token, client.api_key, private_key)]
    assert [word for word in words + encoded if any(word in text for text in seen)] == []
