"""From a conversation to tokens, and from a model's text to calls."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from din.access import calls
from din.access.bodies import Conversation
from din.access.chat import Chat
from din.access.errors import ApiError
from din.access.grammar import Grammars
from din.access.lark import CallGrammar
from din.access.messages import Function
from din.access.tokenizer import Tokenizer
from din.execution.checkpoint import open_checkpoint
from tests.support.models import EOS, SMOLLM
from tests.support.spelling import BARE, PLAIN, TAGGED, TAGS, save_tokenizer

TOOL = {"type": "function", "function": {"name": "add", "description": "Adds."}}
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
HISTORY = [
    {"role": "user", "content": "Sum?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "refusal": None, "annotations": []},
    {"role": "tool", "tool_call_id": "1", "content": "2"},
]
json_objects = st.dictionaries(
    st.text('a"\\{}é', max_size=4),
    st.recursive(
        st.text('"\\{}<>\n', max_size=5) | st.integers(), lambda each: st.dictionaries(st.just("k"), each)
    ),
    max_size=3,
)


@pytest.fixture(scope="module")
def smollm():
    return Tokenizer(SMOLLM, open_checkpoint(SMOLLM).folder)


def render(tokenizer, **fields):
    return Chat(tokenizer).render(Conversation.model_validate(fields))


def taker(tokenizer, grammar):
    grammars = Grammars(tokenizer, 301)

    def takes(text):
        [matcher] = grammars.compile([grammar], 1, "", "tools")
        mask = matcher.first_mask
        for token in [*tokenizer.encode(text), EOS]:
            if not int.from_bytes(mask, "little") >> token & 1:
                return False
            mask = matcher.allowed_after(token)
        return True

    return takes


def test_an_ordinary_chat_is_tokenized_as_transformers_does(smollm):
    messages = [{"role": "user", "content": "Is 1 < 2? <b>Yes</b> <"}]
    right = AutoTokenizer.from_pretrained(SMOLLM).apply_chat_template(messages, add_generation_prompt=True)
    assert smollm.encode(render(smollm, messages=messages), False) == right["input_ids"]


@given(st.lists(st.sampled_from(["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "<", "a", " ", "\ufdd0"])))
def test_a_special_token_in_any_field_stays_text(smollm, parts):
    def tokens_with(text):
        tool = {"name": "f", "description": text, "parameters": {"properties": {text: {"const": text}}}}
        call = CALL | {"function": {"name": text, "arguments": json.dumps({text: text})}}
        messages = [{"role": role, "content": text} for role in ("system", "user", "tool")]
        messages.append({"role": "assistant", "content": text, "tool_calls": [call]})
        return smollm.encode(
            render(smollm, messages=messages, tools=[{"type": "function", "function": tool}])
        )

    tokens, special = tokens_with(text := "".join(parts)), smollm.special_tokens.__contains__
    assert list(filter(special, tokens)) == list(filter(special, tokens_with("plain")))
    assert f"user\n{text}<|im_end|>" in smollm.decode(tokens, show_special=True)


def test_nor_can_two_messages_make_one_between_them(tmp_path):
    tokenizer = Tokenizer(
        "made", save_tokenizer(tmp_path, "{% for m in messages %}{{ m.content | trim }}{% endfor %}")
    )
    messages = [{"role": "user", "content": part} for part in ("<|e ", "n", "d|>")]
    tokens = tokenizer.encode(render(tokenizer, messages=messages))
    assert (tokenizer.decode(tokens), EOS in tokens) == ("<|end|>", False)


@pytest.mark.parametrize(
    "template",
    ["{{ messages.__class__.__mro__[-1].__subclasses__() }}", "{{ messages.clear() }}", "{{ 1 / 0 }}"],
)
def test_a_template_runs_in_a_sandbox(tmp_path, template):
    with pytest.raises(ApiError, match="template refuses") as refusal:
        render(Tokenizer("made", save_tokenizer(tmp_path, template)), messages=HISTORY[:1])
    assert refusal.value.status == 400


def test_a_message_is_not_a_template_and_variables_reach_the_real_one(tmp_path):
    messages = [{"role": "user", "content": "{{ 7 * 7 }}"}]
    text = render(
        Tokenizer("made", save_tokenizer(tmp_path)), messages=messages, chat_template_kwargs={"hurry": 1}
    )
    assert text == "<|start|>user\n{{ 7 * 7 }}<|end|><|start|>assistant\nNow:"


@pytest.mark.parametrize(
    ("template", "syntax", "result"),
    [
        (TAGGED, calls.TAGGED, "tool\n2"),
        (BARE, calls.BARE, "tool\n2"),
        (PLAIN, calls.TAGGED, "user\n<tool_response>\n2\n</tool_response>"),
    ],
    ids=["tagged", "bare", "no tools"],
)
def test_tools_and_earlier_calls_reach_the_model_whatever_its_template(tmp_path, template, syntax, result):
    tokenizer = Tokenizer("made", save_tokenizer(tmp_path, template))
    text = render(tokenizer, messages=HISTORY, tools=[TOOL])
    assert (Chat(tokenizer).syntax, text.count("Adds.")) == (syntax, 1)
    assert f"assistant\n{syntax.write('add', {'a': 1})}<|end|><|start|>{result}<|end|>" in text


@pytest.mark.parametrize(
    ("syntax", "added", "special"),
    [
        (calls.TAGGED, [], False),
        (calls.TAGGED, TAGS, False),
        (calls.TAGGED, TAGS[:2], True),
        (calls.BARE, TAGS, False),
    ],
    ids=["tags in pieces", "tags as tokens", "tags as special tokens", "bare"],
)
def test_the_grammar_takes_any_text_and_only_right_calls(tmp_path, syntax, added, special):
    tokenizer = Tokenizer("made", save_tokenizer(tmp_path, PLAIN, added, special))
    function = Function(name="add", parameters={"properties": {"a": {"type": "integer"}}})
    grammar = CallGrammar(syntax, tokenizer.added_tokens, tokenizer.special_tokens).write(
        [function], False, True, None
    )
    takes = taker(tokenizer, grammar)
    good = syntax.write("add", {"a": 1})
    assert all(map(takes, ["", "Hi <think> {é}\n<tool", '{"na', good, f"<think>So. {good}"]))
    assert takes(f"{good}\n{good}") == bool(syntax.tag)
    wrong = [
        syntax.write("add", {"a": "1"}),
        syntax.write("add", {"b": 1}),
        good[:-1],
    ]
    assert takes(syntax.write("sub", {})) == (not syntax.tag)  # as text
    assert not any(map(takes, [*wrong, f"{good} Done."]))


@given(
    st.sampled_from([calls.TAGGED, calls.BARE]),
    st.text('<t{"n ', max_size=5),
    st.lists(json_objects, max_size=3),
    st.data(),
)
def test_calls_are_read_however_the_text_is_cut(syntax, content, arguments, data):
    if not syntax.tag:
        arguments = [] if content else arguments[:1]
    text = content + "\n".join(syntax.write(f"f{n}", each) for n, each in enumerate(arguments))
    reader, said, pieces = calls.CallReader(syntax, ["f0", "f1", "f2"], False), "", []
    while text:
        cut = data.draw(st.integers(1, 30))
        more, fresh = reader.feed(text[:cut])
        said, pieces, text = said + more, pieces + fresh, text[cut:]
    assert said + reader.flush() == content
    assert [(piece.number, piece.name) for piece in pieces if piece.id] == [
        (n, f"f{n}") for n in range(len(arguments))
    ]
    read = ["".join(piece.arguments for piece in pieces if piece.number == n) for n in range(len(arguments))]
    assert list(map(json.loads, read)) == arguments


@pytest.mark.parametrize("syntax", [calls.TAGGED, calls.BARE], ids=["tagged", "bare"])
def test_beside_tools_a_json_answer_may_look_like_a_call(tmp_path, syntax):
    tokenizer = Tokenizer("made", save_tokenizer(tmp_path))
    grammar = CallGrammar(syntax, {}, frozenset()).write(
        [Function(name="now")], False, True, {"type": "object"}
    )
    takes = taker(tokenizer, grammar)
    assert takes(syntax.write("now", {}))
    for answer in ('{"city": "Rome"}', '{"name": "now", "age": 3}', '{"tag": "<tool_call>\\u00e9"}'):
        reader = calls.CallReader(syntax, ["now"], only_first=True)
        assert (takes(answer), "".join(reader.feed(each)[0] for each in answer) + reader.flush()) == (
            True,
            answer,
        )


def test_optional_arguments_may_come_in_any_order_and_required_ones_must_come(tmp_path):
    parameters = {"properties": {name: {"type": "integer"} for name in "abc"}, "required": ["b"]}
    function = Function(name="f", parameters=parameters)
    grammar = CallGrammar(calls.BARE, {}, frozenset()).write([function], True, False, None)
    takes = taker(Tokenizer("made", save_tokenizer(tmp_path)), grammar)
    written = [{"b": 1, "c": 2, "a": 3}, {"b": 1}, {"a": 1}, {"b": 1, "a": "x"}, {"b": 1, "d": 2}]
    assert [takes(calls.BARE.write("f", each)) for each in written] == [True, True, False, False, False]


@pytest.mark.parametrize("arguments", ['{"a": "\\ud83d"}', "[" * 1100 + "]" * 1100, '{"cut'], ids=len)
def test_an_earlier_calls_arguments_that_cannot_be_read_stay_text(smollm, arguments):
    call = CALL | {"function": {"name": "add", "arguments": arguments}}
    text = render(smollm, messages=[{"role": "assistant", "tool_calls": [call]}])
    assert json.dumps(arguments) in smollm.decode(smollm.encode(text))


def test_a_template_still_sees_a_users_tags_but_cannot_make_a_token_of_them(tmp_path):
    tokenizer = Tokenizer("made", save_tokenizer(tmp_path, "{{ messages[0].content.replace('<cut>', '') }}"))
    for content, right in (("a<cut>b", "ab"), ("<<cut>|end|>", "<<cut>|end|>")):
        tokens = tokenizer.encode(render(tokenizer, messages=[{"role": "user", "content": content}]))
        assert (tokenizer.decode(tokens), EOS in tokens) == (right, False)
