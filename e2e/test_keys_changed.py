"""A user gives a team a key of its own, and later replaces all keys because one has leaked."""

import json

import openai
import pytest

from e2e.kube import eventually

pytestmark = pytest.mark.long

# Well under the minute that a kubelet would take by itself.
SOON = 30


def status_of(client, key, path="/v1/models"):
    try:
        client.with_options(api_key=key).get(str(client.base_url.join(path)), cast_to=object)
    except openai.APIStatusError as error:
        return error.status_code
    return 200


def test_they_take_effect_soon_and_nothing_restarts(tiny):
    processes, answer, team = tiny.processes(), tiny.answer(), "the-key-of-one-team"
    with tiny.client() as client:
        admin = client.api_key
        assert status_of(client, team) == 401

        keys = json.dumps([{"name": "team", "key": team, "requestsPerMinute": 600}])
        tiny.kubectl.patch("secret/tiny-api-key", {"stringData": {"keys.yaml": keys}})
        eventually(lambda: status_of(client, team) == 200, SOON)
        assert [status_of(client, key, "/metrics") for key in (admin, team)] == [200, 403]
        assert tiny.kubectl.secret("tiny-api-key") == {"api-key": admin, "keys.yaml": keys}

        tiny.kubectl("delete", "secret/tiny-api-key")
        tiny.hurry()
        eventually(lambda: status_of(client, admin) == status_of(client, team) == 401, SOON)

    assert (tiny.answer(), tiny.processes()) == (answer, processes)
