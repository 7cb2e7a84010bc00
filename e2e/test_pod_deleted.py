"""An executor's pod is deleted in the middle of an answer."""

from e2e.kube import name_of


def test_it_is_replaced_and_the_open_stream_goes_on(chat):
    before = chat.processes("executor") | chat.processes("scheduler")
    victim = name_of(chat.pods("executor")[-1])

    with chat.client() as client:
        stream = client.chat.completions.create(
            model="chat",
            messages=[{"role": "user", "content": "Tell me a long story."}],
            max_tokens=300,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
        next(stream)
        chat.kubectl("delete", "pod", victim)
        *_, last = stream
    assert last.usage.completion_tokens == 300

    chat.wait_until_ready()
    after = chat.processes("executor") | chat.processes("scheduler")
    assert [name for name, *_ in before - after] == [victim]
    assert len(after - before) == 1
    assert "Paris" in chat.answer()
