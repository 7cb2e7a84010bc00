import json
from types import SimpleNamespace

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from din.access.bodies import ChatBody
from din.access.choice import Piece
from din.access.replies import Reply


def test_the_official_client_follows_choices_that_begin_in_any_order():
    body = ChatBody.model_validate({"messages": [{"role": "user", "content": "Hi"}], "n": 4, "stream": True})
    reply, state = (
        Reply(body, "chat", SimpleNamespace(unique_id="1"), spell=None),
        ChatCompletionStreamState(),
    )
    for index in (2, 0, 3, 1):
        for event in reply.chunk(Piece(index, f"t{index}", finish_reason="stop")).split(b"data: ")[1:]:
            state.handle_chunk(ChatCompletionChunk.model_validate(json.loads(event)))
    messages = [choice.message for choice in state.get_final_completion().choices]
    assert [(each.role, each.content) for each in messages] == [("assistant", f"t{n}") for n in range(4)]
