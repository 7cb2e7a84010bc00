"""Which tokens a conversation is trained on, and which of them are learned."""

from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din.access.bodies import Conversation
from din.access.chat import Chat
from din.access.errors import ApiError
from din.access.tokenizer import Tokenizer
from din.access.tuning.examples import of_completion, to_example
from din.execution.checkpoint import open_checkpoint
from tests.support.models import EOS, SMOLLM
from tests.support.spelling import BARE, PLAIN, TAGGED, save_tokenizer

# As Qwen3's does, it writes reasoning only in the last turn, and takes it out of the earlier ones.
THINKING = (
    "{% for message in messages %}<|start|>{{ message.role }}\n"
    "{% if message.role == 'assistant' and loop.last %}"
    "<think>{{ message.reasoning_content }}</think>{% endif %}"
    "{{ message.content.split('</think>')[-1] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% if enable_thinking is false %}<think></think>"
    "{% endif %}{% endif %}"
)
# As Llama 2's, it trims, and has no header.
INST = (
    "{% for message in messages %}{% if message.role == 'assistant' %}{{ message.content | trim }}<|end|>"
    "{% else %}[INST] {{ message.content | trim }} [/INST]{% endif %}{% endfor %}"
)
TOOL = {"type": "function", "function": {"name": "add", "description": "Adds."}}
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}


@pytest.fixture(scope="module")
def speller(tmp_path_factory):
    return cache(lambda template: Tokenizer("x", save_tokenizer(tmp_path_factory.mktemp("t"), template)))


@pytest.fixture(scope="module")
def smollm():
    return Tokenizer(SMOLLM, open_checkpoint(SMOLLM).folder)


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def learned(tokenizer, messages, tools=(), **variables):
    """Also checks that all before the last answer is the prompt that serving makes."""
    tokens, answers = to_example(messages, tools, tokenizer, variables)
    chat = Conversation(messages=messages[:-1], tools=tools, chat_template_kwargs=variables)
    assert tokens[: answers[-1].start] == tokenizer.encode(Chat(tokenizer).render(chat), False)
    assert answers[-1].stop == len(tokens)
    assert all(sum(tokens[at] in tokenizer.stop_tokens for at in each) <= 1 for each in answers)
    return [tokenizer.decode(tokens[each.start : each.stop], show_special=True) for each in answers]


texts = st.lists(
    st.sampled_from(["a", "é", "😀", " b", "\u2028", "<|im_end|>", "<|im_start|>assistant\n", "<", "\n"]),
    max_size=4,
).map(lambda parts: "x" + "".join(parts))


@settings(max_examples=40)
@given(st.lists(st.tuples(texts, texts, st.sampled_from([0, 1])), max_size=3), texts, texts)
def test_only_the_answers_are_learned_whatever_anyone_types(smollm, history, question, answer):
    messages = [{"role": "system", "content": "Be brief."}]
    for asked, said, weight in [*history, (question, answer, 1)]:
        messages += [user(asked), assistant(said, weight=weight)]
    right = [said for _, said, weight in history if weight] + [answer]
    assert learned(smollm, messages) == [f"{each}<|im_end|>" for each in right]


def test_an_answer_is_not_merged_with_the_end_of_its_prompt(smollm):
    assert learned(smollm, [user("?"), assistant("\n\nYes")]) == ["\n\nYes<|im_end|>"]


def test_a_template_that_rewrites_earlier_turns(speller):
    messages = [user("1"), assistant("<think>Hm</think>A"), user("2"), assistant("B", reasoning_content="So")]
    assert learned(speller(THINKING), messages) == ["A<|end|>", "<think>So</think>B<|end|>"]
    assert learned(speller(THINKING), [user("1"), assistant("A")], enable_thinking=False) == ["A<|end|>"]


def test_a_template_that_trims_and_has_no_header(speller):
    parts = [{"type": "text", "text": "B"}, {"type": "text", "text": "C "}]
    messages = [user("A"), assistant(" A\n"), user("A"), assistant(parts)]
    assert learned(speller(INST), messages) == ["A<|end|>", "B\nC<|end|>"]


@pytest.mark.parametrize("template", [PLAIN, TAGGED, BARE, INST], ids=["plain", "tagged", "bare", "inst"])
def test_calls_are_learned_as_serving_reads_them_and_their_results_are_not(speller, template):
    result = {"role": "tool", "tool_call_id": "1", "content": "2"}
    messages = [user("Sum?"), assistant(None, tool_calls=[CALL]), result, assistant("Two")]
    call = Chat(speller(template)).syntax.write("add", {"a": 1}) + "<|end|>"
    assert learned(speller(template), messages, [TOOL]) == [call, "Two<|end|>"]
    assert learned(speller(template), messages[:2], [TOOL]) == [call]


def test_a_call_is_learned_whole_where_turns_end_with_no_stop_token(speller):
    tokenizer = speller(TAGGED.replace("<|end|>", "<|im_end|>"))
    result = {"role": "tool", "tool_call_id": "1", "content": "2"}
    messages = [user("Sum?"), assistant(None, tool_calls=[CALL]), result, assistant(None, tool_calls=[CALL])]
    call = Chat(tokenizer).syntax.write("add", {"a": 1})
    assert learned(tokenizer, messages, [TOOL]) == [call, f"{call}<|end|>"]
    with pytest.raises(ApiError, match="where a tool call ends"):
        to_example(messages, [TOOL], speller(TAGGED.replace("<|end|>", "\n")))


@pytest.mark.parametrize(
    ("opening", "answer", "right"),
    [
        ("<think>\n", assistant("<think>\nSo<|end|>\n</think>\n4"), "So<|end|>\n</think>\n4"),
        ("<think>\n", assistant("4", reasoning_content="So"), "So\n</think>4"),
        ("<think>\n", assistant("4"), "\n</think>4"),
        ("", assistant("<think>So</think>4"), "<think>\nSo\n</think>4"),
        ("", assistant("4"), "4"),
    ],
)
def test_reasoning_is_learned_though_the_template_drops_it(speller, opening, answer, right):
    template = PLAIN.replace("message.content", "message.content.split('</think>')[-1]")
    tokenizer = speller(template.replace("assistant\n", f"assistant\n{opening}"))
    assert learned(tokenizer, [user("2 + 2?"), answer]) == [f"{right}<|end|>"]


def test_a_stop_token_is_added_where_the_template_writes_none(checkpoint):
    tokenizer = Tokenizer("x", checkpoint())
    messages = [user("t10"), assistant("t11 t12"), user("t13"), assistant("t14")]
    assert learned(tokenizer, messages) == ["t11 t12", f"t14 t{EOS}"]


def test_what_follows_the_last_answer_is_left_out(speller):
    messages = [user("1"), assistant("A")]
    longer = [*messages, user("2"), assistant("B", weight=0)]
    assert to_example(longer, [], speller(PLAIN)) == to_example(messages, [], speller(PLAIN))


def test_the_template_runs_no_more_often_for_more_turns(speller, monkeypatch):
    tokenizer, calls = speller(PLAIN), []
    to_example([user("1"), assistant("A")], [], tokenizer)
    render = tokenizer.render_chat
    monkeypatch.setattr(tokenizer, "render_chat", lambda *args: calls.append(1) or render(*args))
    assert len(to_example([user("1"), assistant("A")] * 200, [], tokenizer).answers) == 200
    assert len(calls) == 4


def test_a_model_with_no_template_learns_completions(speller):
    tokenizer = speller(None)
    with pytest.raises(ApiError, match="no chat template"):
        to_example([user("1"), assistant("A")], [], tokenizer)
    assert of_completion("ab", "c", tokenizer) == ([*tokenizer.encode("abc"), EOS], [range(2, 4)])
