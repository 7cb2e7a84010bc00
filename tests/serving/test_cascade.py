"""A small network that passes requests on: to a second network, and to a provider that fails in many ways."""

import json
import logging
import math
import os
import ssl
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import openai
import pytest
import torch
from typer.testing import CliRunner

from din.access.cascade import breaker, upstream
from din.access.cascade.larger import STRIKES, Larger
from din.access.server import HttpOptions
from din.bench import plot
from din.cli.main import app
from din.spec.cascade import KEY_VARIABLE, LINK_VARIABLE, CascadeSettings
from din.spec.keys import cascade_key
from din.transport.certificates import issue, new_authority
from din.transport.channels import LOOPBACK, reserve_port
from tests.support.cloud import DONE, USAGE, WELL, Cloud, answers, says, streams, until_hung_up
from tests.support.http import call
from tests.support.models import CONTEXT, load_reference, random_prompt, tokens_of
from tests.support.network import Network, eventually
from tests.support.spelling import TAGGED, TAGS, spelling_checkpoint

ASK = [{"role": "user", "content": "t10 t11 t12"}]
WINDOW = 4
KEY, LARGE_KEY, CLOUD_KEY = "the-callers-key", "the-large-key", "sk-the-clouds-key"
LONG = [{"role": "user", "content": "t9 " * CONTEXT}]
UNUSED = {"url": "http://127.0.0.1"}  # each test aims the cascade before it asks
TOOL = {"type": "function", "function": {"name": "now", "strict": True}}


@pytest.fixture(scope="module")
def _small(checkpoint, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.yaml"
    keys.write_text(
        "- {name: frugal, key: frugal-key, tokensPerMinute: 500}\n- {name: other, key: other-key}"
    )
    with Network(checkpoint(), stages=1, http=HttpOptions(key=KEY, keys=keys), cascade=UNUSED) as network:
        network.client = network.client.with_options(api_key=KEY)
        yield network


@pytest.fixture(scope="module")
def _large(tmp_path_factory):
    """With another vocabulary, and a longer context."""
    folder = spelling_checkpoint(tmp_path_factory.mktemp("large"), TAGGED, TAGS)
    with Network(folder, stages=1, key=LARGE_KEY, cascade=UNUSED) as network:
        yield network


def aim(network, /, url=None, key=CLOUD_KEY, **settings):
    """As if it had been started with these settings. A random model is never sure, so 1 passes all."""
    defaults = {"url": url, "threshold": 1, "window": WINDOW, "timeoutSeconds": 120}
    with patch.dict(os.environ, {KEY_VARIABLE: key}):
        larger = Larger(CascadeSettings.model_validate(defaults | settings))
    network.scheduler._api.answer_instead.__self__.larger = larger


@pytest.fixture
def cloud():
    with Cloud() as server:
        yield server


@pytest.fixture
def small(_small, cloud):
    aim(_small, cloud.url, model="huge")
    yield _small
    eventually(lambda: _small.pages_used() == 0)


@pytest.fixture
def large(_large, small, cloud):
    aim(_large, cloud.url, threshold=0)
    aim(small, _large.url, cascade_key(LARGE_KEY, "small").key)
    return _large


def chat(network, **options):
    defaults = {"model": "alias", "messages": ASK, "temperature": 0, "max_tokens": 10}
    return network.client.chat.completions.create(**defaults | options)


def alone(network, **options):
    return chat(network, extra_headers={"X-DIN-Cascade": "off"}, **options)


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def outcomes(network):
    return {name[1]: n for name, n in network.metrics().items() if name[0] == "din_cascade_requests_total"}


def test_the_threshold_is_held_against_the_confidence_that_transformers_gives(small, cloud, checkpoint):
    own = alone(small).choices[0]
    prompt, drawn = [1, 3, 10, 11, 12, 4, 5], tokens_of(own.message.content)
    logits = load_reference(checkpoint())(torch.tensor([prompt + drawn[: WINDOW - 1]])).logits[0, -WINDOW:]
    sure = math.exp(logits.log_softmax(1).amax(1).mean().item())

    aim(small, cloud.url, threshold=sure * 0.99)
    kept, chunks = chat(small), list(chat(small, stream=True))
    assert kept.cascade == {"outcome": "kept", "confidence": pytest.approx(sure, abs=1e-3), "reason": None}
    assert (kept.model, kept.choices[0], text_of(chunks)) == (small.name, own, own.message.content)
    assert [each.choices[0].logprobs for each in (kept, *chunks) if each.choices[0].logprobs] == []
    assert chat(small, logprobs=True).choices == alone(small, logprobs=True).choices
    assert cloud.calls == []

    aim(small, cloud.url, threshold=sure * 1.01)
    assert chat(small).cascade["outcome"] == next(chat(small, stream=True)).cascade["outcome"] == "passed"


@pytest.mark.parametrize(
    "options",
    [
        {"n": 2, "temperature": 1, "seed": 3, "logprobs": True, "top_logprobs": 2},
        {"stop": "never", "max_tokens": None, "max_completion_tokens": 6},
    ],
)
def test_a_passed_chat_is_the_large_networks_own(small, large, options):
    theirs, passed = alone(large, **options), chat(small, **options)
    assert (passed.model, passed.cascade["outcome"]) == (large.name, "passed")
    assert passed.choices == theirs.choices
    assert passed.usage.total_tokens == theirs.usage.total_tokens

    *chunks, last = chat(small, stream=True, stream_options={"include_usage": True}, **options)
    assert {(each.id, each.model) for each in chunks} == {(last.id, large.name)}
    assert text_of(each for each in chunks if each.choices[0].index == 0) == theirs.choices[0].message.content
    assert last.usage.total_tokens == theirs.usage.total_tokens


def test_a_list_of_prompts_goes_on_as_one(small, large):
    prompts, options = ["t7 t8", "t9"], {"n": 2, "logprobs": 1}
    passed, theirs = small.complete(prompts, 6, **options), large.complete(prompts, 6, **options)
    assert (passed.model, passed.choices) == (large.name, theirs.choices)
    listed = json.loads(
        call(f"{large.url}/admin/keys", headers={"Authorization": f"Bearer {LARGE_KEY}"}).text
    )
    assert [(each["name"], each["admin"]) for each in listed["data"]][1:] == [("cascade@small", False)]


def test_what_only_the_small_model_understands_stays(small, cloud, expected):
    prompt = random_prompt(9)
    assert small.generate(prompt, 6) == expected(prompt, 6)
    for reply in (chat(small, logit_bias={"7": 1}), small.complete("t7", 2, echo=True), alone(small)):
        assert (reply.cascade["outcome"], reply.cascade["confidence"]) == ("kept", None)
    assert cloud.calls == []


def test_tokens_that_a_grammar_forces_are_no_doubt(large, cloud):
    aim(large, cloud.url, threshold=0.3)
    schema = {"name": "fixed", "schema": {"const": "always these words"}}
    forced = chat(large, max_tokens=40, response_format={"type": "json_schema", "json_schema": schema})
    assert forced.choices[0].message.content == '"always these words"'
    assert forced.cascade["confidence"] == 1
    assert chat(large).cascade["outcome"] == "passed"

    # Nor do they use up the window, so the doubt after them counts.
    schema["schema"] = {"type": "string", "pattern": "^fixed.{9}$"}
    free = chat(large, max_tokens=40, response_format={"type": "json_schema", "json_schema": schema})
    assert free.cascade["outcome"] == "passed"
    assert cloud.calls[-1].body["response_format"]["json_schema"] == schema


@pytest.mark.parametrize("is_whole", [False, True])
def test_calls_to_tools_come_back(large, cloud, is_whole):
    aim(large, cloud.url)
    made = {"id": "c1", "type": "function", "function": {"name": "now", "arguments": '{"a": 1}'}}
    first = made | {"index": 0, "function": {"name": "now", "arguments": '{"a"'}}
    rest = says(None, "tool_calls", tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}])
    message = {"role": "assistant", "content": None, "tool_calls": [made]}
    whole = answers(200, {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    cloud.act = whole if is_whole else streams(says(role="assistant", tool_calls=[first]), rest)

    (choice,) = chat(large, tools=[TOOL]).choices
    assert (choice.finish_reason, choice.message.to_dict()) == ("tool_calls", message)
    assert cloud.calls[0].body["tools"] == [TOOL]


def test_the_provider_gets_its_own_key_and_the_caller_pays_for_its_tokens(small, cloud, caplog):
    frugal = small.client.with_options(api_key="frugal-key", default_headers={"Cookie": "private"})
    create, before = frugal.chat.completions.with_raw_response.create, outcomes(small)
    with patch.object(logging.getLogger("din.audit"), "propagate", True):
        raw = create(model="alias", messages=ASK, max_tokens=9, user="ann", extra_body={"priority": 3})
        eventually(lambda: "frugal" in caplog.text)
    reply, (sent,) = raw.parse(), cloud.calls
    assert (reply.model, reply.choices[0].message.content) == ("huge-2", "From afar.")
    assert (raw.headers["x-din-cascade"], reply.usage.total_tokens) == ("passed", 100)
    assert reply.usage.prompt_tokens_details.cached_tokens == 0
    assert sent.headers["authorization"] == f"Bearer {CLOUD_KEY}"
    assert "frugal" not in str(sent.headers) and "private" not in str(sent.headers)
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    assert sent.body == {"model": "huge", "messages": ASK, "max_tokens": 9} | streamed
    audit = json.loads(next(each for each in caplog.messages if "frugal" in each))
    assert (audit["cascade"], audit["prompt_tokens"], audit["completion_tokens"]) == ("passed", 70, 30)
    assert outcomes(small) == before | {"passed": before["passed"] + 1}

    cloud.act = streams(says("Long.", "stop"), {"usage": {"prompt_tokens": 1, "completion_tokens": 10**5}})
    create(model="alias", messages=ASK, max_tokens=9)
    with pytest.raises(openai.RateLimitError):
        create(model="alias", messages=ASK, max_tokens=9)


def test_a_prompt_that_is_too_long_for_the_small_model_goes_on(small, cloud):
    reply = chat(small, messages=LONG)
    assert (reply.model, reply.cascade["confidence"]) == ("huge-2", None)
    cloud.act = answers(500, {})
    with pytest.raises(openai.BadRequestError, match=r"context is 512 tokens.*status 500"):
        chat(small, messages=LONG)


FAULTS = {
    "answered with status 503": answers(503, {}),
    "answered with status 429": answers(429, {}, **{"retry-after": "20"}),
    "refused the key (401)": answers(401, {"error": {"message": f"{CLOUD_KEY} is wrong"}}),
    "answered with status 307": answers(307, {}, location="/elsewhere"),
    "sent no answer": streams(b"<html>Sign in to the hotel's network</html>\n"),
    "sent an error, or something that is no answer": streams(says(role="assistant"), {"error": "busy"}),
    "hung up before the end of its answer": streams(says("", role="assistant")),
    "broke the connection": lambda handler: None,
    "sent a line of more than 4 MiB": streams(b"x" * (upstream.MAX_EVENT_BYTES + 1)),
    "was silent for 1 s": until_hung_up,
    "cannot be reached": None,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_small_model_stands_in_and_says_so(small, cloud, fault, monkeypatch, caplog):
    monkeypatch.setattr(breaker, "FIRST_REST_SECONDS", 600)
    monkeypatch.setattr("din.access.cascade.larger.STRIKES", 1)
    cloud.act, own = FAULTS[fault], alone(small, max_tokens=6)
    with reserve_port(LOOPBACK) as unheard:
        url = cloud.url if cloud.act else f"http://127.0.0.1:{unheard.getsockname()[1]}"
        aim(small, url, timeoutSeconds=1 if "silent" in fault else 120)
        stream = chat(small, max_tokens=6, stream=True)
    chunks = list(stream)
    later = chat(small, max_tokens=6)

    assert text_of(chunks) == later.choices[0].message.content == own.choices[0].message.content
    assert later.usage == own.usage
    for each in (*chunks, later):
        assert (each.model, each.cascade["outcome"]) == (small.name, "fallback")
        assert each.cascade["reason"] == f"the larger model {fault}"
    assert stream.response.headers["x-din-cascade-reason"] == later.cascade["reason"]
    assert len(cloud.calls) <= 1
    assert CLOUD_KEY not in caplog.text


def test_one_refused_request_does_not_hold_back_the_next(small, cloud):
    cloud.act = answers(400, {})
    assert chat(small).cascade["outcome"] == "fallback"
    cloud.act = WELL
    assert chat(small).cascade["outcome"] == "passed"


@pytest.mark.parametrize("act", [answers(403, {}), answers(500, {}), streams({"error": "flagged"})])
def test_failures_that_a_caller_can_cause_hold_back_only_its_own_key(small, cloud, act, monkeypatch):
    monkeypatch.setattr(breaker, "FIRST_REST_SECONDS", 600)
    for cloud.act in [act] * (STRIKES - 1) + [WELL] + [act] * (STRIKES + 1):
        chat(small, max_tokens=1)
    assert len(cloud.calls) == 2 * STRIKES
    cloud.act = WELL
    assert chat(small, extra_headers={"Authorization": "Bearer other-key"}).cascade["outcome"] == "passed"


def test_long_prompts_and_answers_that_break_off_hold_back_nothing(small, cloud, monkeypatch):
    monkeypatch.setattr("din.access.cascade.larger.STRIKES", 1)
    for cloud.act in (answers(429, {}), answers(504, {})):
        with pytest.raises(openai.BadRequestError):
            chat(small, messages=LONG)
    cloud.act = streams(says("Half"), {"error": "flagged"})
    assert chat(small).cascade["outcome"] == "fallback"
    cloud.act = WELL
    assert chat(small).cascade["outcome"] == "passed"


@pytest.mark.parametrize("messages", [ASK, LONG])
def test_what_came_of_a_broken_reply_is_charged(small, cloud, messages, caplog):
    def counted():
        return small.metrics().get(("din_cascade_tokens_total", "completion"), 0)

    cloud.act, before = streams(*[says("more")] * 50), counted()
    body = {"model": "alias", "messages": messages, "max_tokens": 2, "extra_body": {"ignore_eos": True}}
    with patch.object(logging.getLogger("din.audit"), "propagate", True):
        try:
            own = small.client.chat.completions.create(**body).usage.completion_tokens
        except openai.BadRequestError:
            own = 0
        eventually(lambda: f'"completion_tokens":{50 + own},' in caplog.text)
    assert (counted() - before, own) == (50, 2 if messages is ASK else 0)


def test_an_answer_that_breaks_off_ends_a_stream_but_not_a_whole_reply(small, cloud):
    cloud.act = streams(says("Half an", role="assistant"))
    stream = chat(small, stream=True)
    assert text_of([next(stream)]) == "Half an"
    with pytest.raises(openai.APIError, match="cut short: the larger model hung up"):
        next(stream)

    aim(small, cloud.url)
    whole = chat(small)
    assert (whole.cascade["outcome"], whole.choices) == ("fallback", alone(small).choices)
    assert len(cloud.calls) == 2


def test_an_endless_answer_is_cut_off(small, cloud, monkeypatch):
    monkeypatch.setattr(upstream, "MAX_REPLY_BYTES", 1000)
    cloud.act = streams(*[says("more")] * 20, USAGE, DONE)
    assert "sent more than" in chat(small).cascade["reason"]


def test_a_caller_that_leaves_stops_both_models(small, cloud):
    cloud.act = streams(says("First"), until_hung_up)
    with chat(small, stream=True, max_tokens=400, extra_body={"ignore_eos": True}) as stream:
        next(stream)
        assert small.metrics()["din_requests_running"] == 0
    assert cloud.hung_up.wait(60)


def test_a_cycle_of_urls_ends_at_its_last_member(small, large):
    aim(large, small.url, KEY)
    before = outcomes(large)["fallback"]
    assert chat(small).model == large.name
    assert outcomes(large)["fallback"] == before + 1
    aim(small, small.url, KEY)
    assert chat(small).cascade["reason"] == "the larger model leads back here, in a cycle (508)"


def test_a_link_from_the_operator_is_followed_and_trusts_one_certificate(small, tmp_path, monkeypatch):
    monkeypatch.setenv(LINK_VARIABLE, str(tmp_path))
    monkeypatch.setattr("din.access.rereading.LOOK_SECONDS", 0)
    monkeypatch.setattr(breaker, "FIRST_REST_SECONDS", 0)
    now, day = datetime.now(UTC), timedelta(days=1)
    authority = new_authority("test", now, day)
    right, sibling = (issue(authority, name, now, day) for name in ("right", "sibling"))
    (tmp_path / "server.pem").write_bytes(right.certificate + right.key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem")

    aim(small, network="large")
    assert "not linked" in chat(small).cascade["reason"]
    with Cloud(tls) as server:
        for name, text in {
            "url": server.url,
            "key": "linked",
            "tls.crt": sibling.certificate.decode(),
        }.items():
            (tmp_path / name).write_text(text)
        assert chat(small).cascade["reason"] == "the larger model has an untrusted certificate"
        (tmp_path / "tls.crt").write_bytes(right.certificate)
        assert chat(small).cascade["outcome"] == "passed"
    assert [each.headers["authorization"] for each in server.calls] == ["Bearer linked"]


def test_in_a_cluster_a_url_is_asked_only_while_the_link_names_it(small, cloud, tmp_path, monkeypatch):
    monkeypatch.setenv(LINK_VARIABLE, str(tmp_path))
    monkeypatch.setattr("din.access.rereading.LOOK_SECONDS", 0)
    aim(small, cloud.url)
    for url, key in [(cloud.url, "first"), (f"{cloud.url}/other", "theirs"), ("", ""), (cloud.url, "second")]:
        (tmp_path / "url").write_text(url)
        (tmp_path / "key").write_text(key)
        chat(small, max_tokens=1)
    assert [each.headers["authorization"] for each in cloud.calls] == ["Bearer first", "Bearer second"]


def test_the_bench_foretells_what_the_cascade_does(small, large, tmp_path):
    prompts = [f"t{number} t{number + 1}" for number in range(10, 50, 10)]
    (file := tmp_path / "prompts.txt").write_text("\r\n\r\n".join(prompts), "utf-8-sig")
    options = [f"--small={small.url}", f"--large={large.url}/v1", f"--window={WINDOW}", "--max-tokens=6"]
    options.append(f"--plot={tmp_path}/plot.svg")
    with patch.object(plot, "draw_cascade", wraps=plot.draw_cascade) as draw:
        result = CliRunner().invoke(
            app,
            ["bench", "cascade", str(file), *options],
            env={"DIN_API_KEY": KEY, KEY_VARIABLE: LARGE_KEY},
            catch_exceptions=False,
        )
    assert "agreement with the large model (model-labelled), on 4 prompts" in result.stdout
    assert "|largealone|100%|100%|100%|" in result.stdout.replace(" ", "")
    assert "at random" in (tmp_path / "plot.svg").read_text()
    live = [chat(small, messages=[{"role": "user", "content": each}], max_tokens=6) for each in prompts]
    thresholds = [point.threshold for point in draw.call_args.args[0]]
    assert thresholds[:-1] == pytest.approx(sorted(each.cascade["confidence"] for each in live), abs=1e-3)
