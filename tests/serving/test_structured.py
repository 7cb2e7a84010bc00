"""JSON and tool calls, from a random model that writes nothing of the kind by itself."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import openai
import pytest
from pydantic import BaseModel, ConfigDict, Field

from din.access.grammar import Matcher
from din.scheduling.request import TooComplex
from tests.support.http import call
from tests.support.models import EOS
from tests.support.network import Gate, Network, eventually
from tests.support.spelling import TAGGED, TAGS, spelling_checkpoint

ASK = [{"role": "user", "content": "Well?"}]
TOOL_CALL, THINK = 259, 261


class Weather(BaseModel):
    model_config = ConfigDict(extra="forbid")
    city: Annotated[str, Field(min_length=4, max_length=12)]
    unit: Literal["°C", '"}F']
    days: Annotated[list[Annotated[int, Field(ge=1, le=7)]], Field(max_length=3)]


TOOLS = [
    openai.pydantic_function_tool(Weather),
    {"type": "function", "function": {"name": "now", "strict": True}},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return spelling_checkpoint(tmp_path_factory.mktemp("spelling"), TAGGED, TAGS)


@pytest.fixture(scope="module")
def network(folder):
    with Network(folder, stages=2, speculation="ngram") as running:
        yield running


def chat(network, **options):
    return network.client.chat.completions.create(**{"model": "alias", "messages": ASK, "seed": 1} | options)


def with_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def calls_of(choice):
    calls = [(each.function.name, each.function.arguments) for each in choice.message.tool_calls]
    for name, arguments in calls:
        assert (
            Weather.model_validate_json(arguments)
            if name == "Weather"
            else (name, arguments) == ("now", "{}")
        )
    return calls


def test_every_choice_follows_the_schema(network):
    reply = network.client.chat.completions.parse(
        model="alias", messages=ASK, response_format=Weather, n=8, seed=0
    )
    assert len({choice.message.parsed.city for choice in reply.choices}) == 8
    assert {choice.finish_reason for choice in reply.choices} == {"stop"}


def test_json_mode_gives_an_object(network):
    tokens = json.loads(call(f"{network.url}/tokenize", {"prompt": '"}'}).text)["tokens"]
    reply = chat(network, response_format={"type": "json_object"}, n=4, logit_bias=dict.fromkeys(tokens, 5))
    assert all(isinstance(json.loads(choice.message.content), dict) for choice in reply.choices)


def test_a_schema_outranks_biases_and_min_tokens(network):
    reply = chat(
        network,
        response_format=with_schema({"const": 5}),
        logit_bias={EOS: -100},
        extra_body={"min_tokens": 9},
    )
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("5", "stop")


def test_required_calls_whole_and_streamed(network):
    options = {
        "model": "alias",
        "messages": ASK,
        "tools": TOOLS,
        "tool_choice": "required",
        "n": 6,
        "seed": 1,
    }
    whole = chat(network, **options)
    assert {(choice.finish_reason, choice.message.content) for choice in whole.choices} == {
        ("tool_calls", None)
    }
    calls = list(map(calls_of, whole.choices))
    assert ({name for each in calls for name, _ in each}, max(map(len, calls)) > 1) == (
        {"Weather", "now"},
        True,
    )
    with network.client.chat.completions.stream(**options) as stream:
        streamed = stream.get_final_completion()
    assert list(map(calls_of, streamed.choices)) == calls
    ids = [each.id for choice in streamed.choices for each in choice.message.tool_calls]
    assert len(set(ids)) == len(ids)


def test_a_named_tool_an_allowed_one_and_one_call_at_a_time(network):
    def names(**options):
        choices = chat(network, tools=TOOLS, n=6, **options).choices
        return [[name for name, _ in calls_of(choice)] for choice in choices]

    now = {"type": "function", "function": {"name": "now"}}
    assert names(tool_choice=now) == [["now"]] * 6
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [now]}}
    assert {name for each in names(tool_choice=allowed) for name in each} == {"now"}
    assert set(map(len, names(tool_choice="required", parallel_tool_calls=False))) == {1}


def test_with_auto_the_model_chooses_between_text_and_a_call(network):
    [calling] = chat(network, tools=TOOLS, logit_bias={TOOL_CALL: 4, THINK: 5}).choices
    assert (calling.finish_reason, len(calls_of(calling)) > 0) == ("tool_calls", True)
    assert "<tool_call>" not in calling.message.content
    for options in ({"logit_bias": {TOOL_CALL: -100}}, {"logit_bias": {TOOL_CALL: 4}, "tool_choice": "none"}):
        [talking] = chat(network, tools=TOOLS, max_tokens=20, **options).choices
        assert (talking.message.tool_calls, bool(talking.message.content)) == (None, True)
    schema = with_schema({"enum": ["yes"]})
    answers = [
        chat(network, tools=TOOLS, response_format=schema, logit_bias={TOOL_CALL: b}) for b in (-100, 100)
    ]
    assert [answer.choices[0].message.content for answer in answers] == ['"yes"', None]


def test_a_call_that_is_cut_short_says_so(network):
    [choice] = chat(network, tools=TOOLS[:1], tool_choice="required", max_tokens=40).choices
    assert (choice.finish_reason, choice.message.tool_calls[0].function.arguments[:4]) == ("length", '{"ci')


@pytest.mark.parametrize("lost", ["stage0", "stage1"])
def test_grammars_penalties_and_logprobs_survive_a_failover(folder, lost):
    def answers(network, clients):
        steered = {"frequency_penalty": 1, "logprobs": True, "extra_body": {"repetition_penalty": 1.3}}
        asks = [
            {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False},
            {"response_format": with_schema(Weather.model_json_schema())},
        ]
        return [clients.submit(chat, network, **ask, **steered) for ask in asks]

    def gist(future):
        [choice] = future.result().choices
        scores = [entry.logprob for entry in choice.logprobs.content]
        return choice.message.content or calls_of(choice), pytest.approx(scores, abs=1e-3)

    with Network(folder, stages=2) as network, ThreadPoolExecutor() as clients:
        calm = list(map(gist, answers(network, clients)))
        gate = Gate(network.executors[lost], steps=20)
        running = answers(network, clients)
        gate.wait()
        eventually(lambda: network.metrics()["din_requests_running"] == 2)
        layers = network.ready()[lost]
        network.executors[lost]._attachment.close()
        gate.open()
        network.add("spare", *layers)
        assert [(text, scores.expected) for text, scores in map(gist, running)] == calm


def test_a_slow_grammar_holds_up_nobody_and_one_that_gives_up_fails_alone(network, monkeypatch):
    stuck, release = threading.Event(), threading.Event()

    def allowed_after(self, token):
        stuck.set()
        release.wait()
        raise TooComplex("it has too many states")

    monkeypatch.setattr(Matcher, "allowed_after", allowed_after)
    with ThreadPoolExecutor() as clients:
        costly = clients.submit(chat, network, response_format={"type": "json_object"})
        try:
            assert stuck.wait(60)
            assert network.complete("Hi", 10).usage.completion_tokens == 10
        finally:
            release.set()
        with pytest.raises(openai.BadRequestError, match="too many states"):
            costly.result()
    assert network.pages_used() == 0


CHAIN = {
    "$defs": {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(7000)} | {"7000": {}},
    "$ref": "#/$defs/0",
}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response_format": with_schema({"type": "array", "uniqueItems": True})}, "uniqueItems"),
        ({"response_format": with_schema({"type": "integer", "minimum": 2, "maximum": 1})}, "Unsatisfiable"),
        ({"response_format": with_schema({"$ref": "other.json"})}, "cannot be enforced"),
        ({"response_format": with_schema(CHAIN)}, "too much time or memory"),
        ({"response_format": with_schema({"const": "x" * 2**19})}, "may take 512 KiB"),
        (
            {"response_format": with_schema(json.loads('{"items":' * 101 + "{}" + "}" * 101))},
            "at most 100 levels",
        ),
        ({"response_format": {"type": "json_schema"}}, "go together"),
        ({"response_format": {"type": "json_object"}, "extra_body": {"ignore_eos": True}}, "ignore_eos"),
        ({"tools": TOOLS * 2}, "the same name"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "other"}}}, "names other"),
        ({"tools": [{"type": "function", "function": {"name": 'a"b'}}]}, "tools.0.function.name"),
        ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools.0"),
        (
            {"tools": [{"type": "function", "function": {"name": "a", "parameters": {"type": "array"}}}]},
            "object",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused(network, options, message):
    with pytest.raises(openai.BadRequestError, match=message):
        chat(network, **options)


@pytest.mark.parametrize(
    ("keywords", "message"), [({"uniqueItems": True}, "uniqueItems"), ({"pattern": "^(?!a)"}, "look-around")]
)
def test_only_a_strict_tool_needs_every_keyword_enforced(network, keywords, message):
    function = {"name": "tag", "parameters": {"type": "object", "properties": {"tags": keywords}}}
    assert chat(network, tools=[{"type": "function", "function": function}], max_tokens=1).choices
    with pytest.raises(openai.BadRequestError, match=message):
        chat(network, tools=[{"type": "function", "function": function | {"strict": True}}])


def test_an_echo_completes_the_character_that_its_prompt_began(network):
    *prompt, last = json.loads(call(f"{network.url}/tokenize", {"prompt": "aé"}).text)["tokens"]
    assert network.complete(prompt, 1, echo=True, logit_bias={last: 100}).choices[0].text == "aé"
