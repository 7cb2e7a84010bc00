"""A user replaces a leaked API key, which takes a new scheduler."""

import openai
import pytest

from e2e.kube import name_of


def test_the_old_key_stops_working_and_no_executor_restarts(tiny):
    executors, scheduler, answer = tiny.processes("executor"), tiny.leader(), tiny.answer()
    with tiny.client() as client:
        leaked = client.api_key

    tiny.kubectl("delete", "secret/tiny-api-key")
    tiny.kubectl("delete", "pod", name_of(scheduler), "--now")
    tiny.wait_until_replaced(scheduler)

    assert tiny.answer() == answer
    with tiny.client() as client, pytest.raises(openai.AuthenticationError):
        client.with_options(api_key=leaked).models.list()
    assert tiny.processes("executor") == executors
