"""The parts of a cascade and of its bench that need no model."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from din.access.cascade.breaker import Breaker
from din.access.cascade.chunks import Answer, Chunk
from din.bench.cascade.prompts import load_prompts
from din.bench.cascade.quality import Trial, at_threshold, grade
from din.cli.network_options import with_cascade
from din.errors import DinError
from din.spec.cascade import KEY_VARIABLE, base_of
from din.spec.manifest import parse_spec
from tests.support.cloud import says

ASK = [{"role": "user", "content": "Why?"}]


def test_after_a_failure_one_request_tries_again_and_ever_less_often():
    breaker, now, rests = Breaker(trial_seconds=30), 0, []
    for _ in range(6):
        for _ in ("the trial", "a request that was under way"):
            breaker.fail("down", now)
        rests.append(next(wait for wait in range(100) if breaker.lets_pass(now + wait)))
        now += rests[-1]
        assert not breaker.lets_pass(now + 29)
    assert rests == [5, 10, 20, 40, 60, 60]

    breaker.succeed()
    assert breaker.lets_pass(now) and breaker.lets_pass(now)
    breaker.fail("busy", now, asked_seconds=20)
    assert (breaker.lets_pass(now + 19), breaker.lets_pass(now + 20)) == (False, True)


@given(st.lists(st.tuples(st.text("ab ", max_size=5), st.text("ab ", max_size=5)), min_size=1, max_size=8))
def test_chunks_add_up_to_the_whole_answer(pieces):
    answer = Answer(is_chat=True, prompt_tokens=3)
    for content, reasoning in pieces:
        answer.add(Chunk.model_validate(says(content, "stop", role="assistant", reasoning=reasoning)))
    answer.add(Chunk.model_validate({"choices": None, "usage": {"total_tokens": 1}}))
    content, reasoning = map("".join, zip(*pieces, strict=True))
    message = {"role": "assistant", "content": content, "reasoning": reasoning}
    assert answer.choices() == [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}]
    assert answer.usage.completion_tokens >= sum(map(any, pieces))


def test_calls_without_an_index_are_told_apart_by_their_ids():
    answer, streamed = Answer(is_chat=True, prompt_tokens=3), []
    for id, text in [("a", "1"), (None, "2"), ("b", "3"), ("", "4"), ("a", "5")]:
        chunk = Chunk.model_validate(says(tool_calls=[{"id": id, "function": {"arguments": text}}]))
        answer.add(chunk)
        streamed.append(chunk.parts[0]["delta"]["tool_calls"][0]["index"])
    assert streamed == [0, 0, 1, 1, 0]
    calls = answer.choices()[0]["message"]["tool_calls"]
    assert [(each["id"], each["function"]["arguments"]) for each in calls] == [("a", "125"), ("b", "34")]


@pytest.mark.parametrize("url", ["http://a:1", "http://a:1/v1/", "http://a:1/v1/chat/completions"])
def test_a_url_may_be_written_in_any_usual_way(url):
    assert base_of(url) == "http://a:1/v1"


def spec_with(cascade):
    return parse_spec({"model": {"id": "org/model"}, "cascade": cascade})


@pytest.mark.parametrize(
    ("cascade", "options", "message"),
    [
        ({}, (None, None, None), "exactly one of network and url"),
        ({"network": "large", "model": "m"}, (None, None, None), "go with url"),
        ({"network": "large"}, (None, None, None), "outside a cluster, give --cascade URL"),
        ({"url": "http://a", "keySecret": {"name": "k"}}, (None, None, None), KEY_VARIABLE),
        (None, (None, None, 0.5), "need --cascade"),
        *(
            (None, (url, None, None), "cascade.url: give a URL")
            for url in ("a:1", "http://u:p@a", "http://a:70000")
        ),
    ],
)
def test_a_bad_setting_is_explained(cascade, options, message):
    with pytest.raises(DinError, match=message):
        with_cascade(spec_with(cascade), *options)


def test_an_option_gives_a_manifests_network_its_address():
    spec = with_cascade(spec_with({"network": "large", "window": 8}), "http://a", None, 0)
    assert json.loads(spec.scheduler_json())["cascade"] == {"url": "http://a", "threshold": 0, "window": 8}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prompts_are_read_as_people_save_them(tmp_path, encoding):
    records = [
        {"messages": ASK, "expected": ["a", "b\u2028c"], "id": 7},
        {"messages": [*ASK, {"role": "assistant", "content": "Because."}]},
        {"question": "Why?", "answer": 0},
        ASK,
        "Why?",
    ]
    text = "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in records)
    (file := tmp_path / "prompts").write_bytes(text.encode(encoding))
    expected = [["a", "b\u2028c"], ["Because."], ["0"], [], []]
    assert load_prompts(file) == [(2 * index + 1, ASK, each) for index, each in enumerate(expected)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"prompt": "cut', "whole JSON value"),
        (b'{"text": "Why?"}', 'needs "messages"'),
        (b'{"messages": [{"role": "human", "content": "Why?"}]}', "messages.0.role"),
        (b'{"prompt": "Why?", "expected": {}}', "expected answer must be"),
        (b'"caf\xe9"', "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_by_its_number(tmp_path, line, message):
    (file := tmp_path / "prompts.jsonl").write_bytes(b'"Fine"\n\n' + line)
    with pytest.raises(DinError, match=f"line 3: .*{message}"):
        load_prompts(file)


@pytest.mark.parametrize(
    ("answer", "expected", "quality"),
    [
        ("It is PARIS.", ["Rome", "Paris"], 1),
        ("It is 42, or 4.5.", ["4"], 0),
        ("It is -4.", ["4"], 0),
        ("It is 4.", ["-4"], 0),
        ("x = \N{MINUS SIGN}4", ["-4"], 1),
        ("答案是-4", ["-4"], 1),
        ("From 3-4", ["4"], 1),
        ("It is 4.0", ["4"], 1),
        ("It is -.50", ["-0.5"], 1),
        ("Paris is a city", ["A"], 0),
        ("It is (A).", ["A"], 1),
        ("A cat", ["a cat"], 1),
        ("About 1,000 m", ["1000"], 1),
        ("首都是北京。", ["北京"], 1),
        ("one two three", ["one two three four five six seven eight nine"], 0.5),
    ],
)
def test_an_answer_is_graded_by_its_words(answer, expected, quality):
    assert grade(answer, expected) == quality


def test_a_confidence_that_finds_the_wrong_answers_beats_chance():
    trials = [Trial(0.2, 0, 1), Trial(0.5, 1, 1), Trial(0.9, 1, 0), Trial(0.9, 0, 1)]
    assert at_threshold(trials, 0.5) == (0.5, 0.25, 0.75, 0.5625)
