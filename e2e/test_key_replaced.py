"""A user replaces a leaked API key, which takes a restart of the scheduler."""

import openai
import pytest


def test_the_old_key_stops_working_and_no_executor_restarts(chat):
    executors = chat.processes("executor")
    with chat.client() as client:
        leaked = client.api_key

    chat.kubectl("delete", "secret/chat-api-key")
    chat.kubectl("rollout", "restart", "deployment/chat-scheduler")
    chat.kubectl("rollout", "status", "deployment/chat-scheduler")
    chat.wait_until_ready()

    assert "Paris" in chat.answer()
    with chat.client() as client, pytest.raises(openai.AuthenticationError):
        client.with_options(api_key=leaked).models.list()
    assert chat.processes("executor") == executors
