import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest
from tokenizers import Tokenizer, processors

from tests.support.http import call
from tests.support.models import CONTEXT, VOCABULARY, make_checkpoint, random_prompt, tokens_of
from tests.support.network import Gate, Network, eventually

PROMPT = random_prompt(12)
HELLO = [{"role": "user", "content": "t10 t11"}]
HELLO_TOKENS = [1, 3, 10, 11, 4, 5]


@pytest.fixture(scope="module")
def network(checkpoint):
    with Network(checkpoint(), stages=2) as running:
        yield running


def chat(network, messages=HELLO, **options):
    return network.client.chat.completions.create(model="alias", messages=messages, temperature=0, **options)


def test_a_chat_whole_and_streamed(network, expected):
    whole = chat(network, max_completion_tokens=9)
    assert tokens_of(whole.choices[0].message.content) == expected(HELLO_TOKENS, 9)
    assert (whole.object, whole.choices[0].finish_reason) == ("chat.completion", "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens, whole.usage.total_tokens) == (6, 9, 15)

    *chunks, last = chat(network, max_tokens=9, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage) == ([], whole.usage)


def test_what_clients_send_besides(network, expected):
    parts = [{"role": "user", "content": [{"type": "text", "text": "t10"}, {"type": "text", "text": "t11"}]}]
    reply = chat(
        network, parts, max_tokens=3, n=1, stop=None, top_p=None, presence_penalty=0.0, user="me", tools=[]
    )
    assert tokens_of(reply.choices[0].message.content) == expected(HELLO_TOKENS, 3)


def test_a_prompt_as_text_or_as_tokens(network, expected):
    text = " ".join(f"t{token}" for token in PROMPT)
    for prompt in (text, [text], PROMPT, [PROMPT]):
        assert network.generate(prompt, None) == expected(PROMPT, 16)


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_that_spans_tokens(network, stream):
    text = network.complete(PROMPT, 30).choices[0].text
    stop = text[len(text) // 2 :][:9]
    reply = network.complete(PROMPT, 30, stop=["never", stop], stream=stream)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    assert "".join(choice.text for choice in choices) == text[: text.index(stop)]
    assert choices[-1].finish_reason == "stop"
    assert network.complete(PROMPT, 30, stop=text[-3:] + "!").choices[0].text == text


def test_end_tokens_and_one_bos(checkpoint, expected, tmp_path):
    folder, tokens = shutil.copytree(checkpoint(), tmp_path / "copy"), expected(PROMPT, 16)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, tokens[5]]}))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(single="t1 $A", special_tokens=[("t1", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    with Network(folder, stages=1) as network:
        reply, length = network.complete(PROMPT, 16, ignore_eos=False), tokens.index(tokens[5])
        assert tokens_of(reply.choices[0].text) == tokens[:length]
        assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("stop", length + 1)
        assert network.generate(PROMPT, 16) == tokens
        assert network.complete("t10 t11", 1).usage.prompt_tokens == 3
        assert chat(network, max_tokens=1).usage.prompt_tokens == len(HELLO_TOKENS)


def test_the_context_to_the_last_token(network):
    prompt = random_prompt(CONTEXT - 3)
    assert len(network.generate(prompt, 3)) == len(network.generate(prompt, None)) == 3
    with pytest.raises(
        openai.BadRequestError, match="512 tokens, but the request needs 513: 509 in the prompt and 4"
    ):
        network.complete(prompt, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": []}, "the prompt is empty"),
        ({"prompt": [5, VOCABULARY]}, "token id 301 is outside the vocabulary"),
        ({"prompt": [-1]}, "token id -1 is outside"),
        ({"prompt": [10**30]}, "is outside"),
        ({"prompt": ["text", [1]]}, "prompt: give text, a list of token ids"),
        ({"prompt": [1.5]}, "prompt: give text, a list of token ids"),
        ({"prompt": [[5], []]}, "the prompt is empty"),
        ({"prompt": [[5]] * 1025}, "at most 1024 prompts"),
        ({"prompt": [[5]] * 9, "n": 128}, "n times the number of prompts may be at most 1024"),
        ({"prompt": None}, "prompt: Field required"),
        ({"prompt": "t7 " * 10**6}, "far more than the context"),
        ({"prompt": "\ud800"}, "Invalid JSON"),
        ({"temperature": float("nan")}, "temperature"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"top_k": 2**40}, "top_k"),
        ({"seed": 2**70}, "seed"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"stop": ["x"] * 100}, "stop"),
        ({"stop": "x" * 1025}, "stop.0: String should have at most 1024"),
        ({"n": 129}, "n: Input should be less than or equal to 128"),
        ({"logprobs": 21}, "logprobs: Input should be less than or equal to 20"),
        ({"logprobs": 20, "n": 128, "max_tokens": 400}, "1075200 logprobs, and the limit is 1048576"),
        ({"frequency_penalty": 2.5}, "frequency_penalty"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"logit_bias": {"301": 1}}, "logit_bias: token id 301 is outside the vocabulary"),
        ({"logit_bias": {"-1": 1}}, "logit_bias: token id -1 is outside the vocabulary"),
        ({"logit_bias": {"word": 1}}, "logit_bias.word"),
        ({"logit_bias": {"5": float("nan")}}, "logit_bias.5"),
        ({"logit_bias": dict.fromkeys(range(4097), 1)}, "at most 4096 tokens may have a bias"),
        ({"stop_token_ids": [301]}, "stop_token_ids: token id 301 is outside"),
        ({"min_tokens": 5, "max_tokens": 4}, "min_tokens is more than max_tokens"),
        ({"min_tokens": 501}, "the request needs 513"),
        ({"best_of": 2}, "best_of: this parameter is not supported"),
        ({"suffix": "end"}, "suffix: this parameter is not supported"),
        ({"stream_options": {"usage": True}}, "stream_options.usage: this parameter is not supported"),
        ({"temprature": 0}, "temprature: this parameter is not supported"),
    ],
    ids=lambda value: str(value)[:30].encode(errors="replace").decode(),
)
def test_a_bad_completion_gets_a_400_that_names_the_cause(network, change, message):
    reply = call(f"{network.url}/v1/completions", {"prompt": PROMPT, "stream": True} | change)
    assert (reply.status, reply.error["type"]) == (400, "invalid_request_error")
    assert message in reply.error["message"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"{not json", 400, "Invalid JSON"),
        (b"[" * 100_000, 400, "Invalid JSON"),
        (b"[]", 400, "the body"),
        (b"\xff\xfe", 400, "Invalid JSON"),
        (b" " * (8 * 2**20 + 1), 413, "larger than 8 MiB"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "robot", "content": ""}]}, 400, "messages.0.role"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image_url", "text": ""}]}]},
            400,
            "only parts of type text",
        ),
        (
            {"messages": [{"role": "user", "name": "nobody", "content": ""}]},
            400,
            "template refuses these messages: nobody may not speak",
        ),
        ({"messages": HELLO, "tool_choice": {"type": "custom"}}, 400, "tool_choice: Input tag 'custom'"),
        ({"messages": HELLO, "stream_options": dict.fromkeys(range(999), 1)}, 400, "stream_options.0: this"),
        ({"messages": [{"role": "user"}]}, 400, "a user message needs content"),
        ({"messages": HELLO * 10_001}, 400, "at most 10000 messages"),
        ({"messages": [{"role": "assistant", "audio": {"id": "1"}}]}, 400, "audio is not supported"),
        ({"messages": HELLO, "top_logprobs": 2}, 400, "top_logprobs needs logprobs"),
        ({"messages": HELLO, "chat_template_kwargs": {"chat_template": "t9"}}, 400, "not set chat_template"),
        (b'{"messages": [], "user": %s}' % (b"[" * 300 + b"]" * 300), 400, "recursion limit exceeded"),
        ({"messages": HELLO, "model": "gpt-4"}, 404, "'gpt-4' is not served here"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_chat(network, body, status, message):
    reply = call(f"{network.url}/v1/chat/completions", body)
    assert (reply.status, message in reply.error["message"]) == (status, True), reply.text


def test_models_health_and_unknown_paths(network):
    assert [model.id for model in network.client.models.list()] == [network.name, "alias"]
    assert network.client.models.retrieve("alias").id == "alias"
    assert call(f"{network.url}/health").status == 200
    assert call(f"{network.url}/v1/embeddings").error["message"] == "Not Found: GET /v1/embeddings"
    assert call(f"{network.url}/v1/completions").status == 405


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_between_stages_is_freed_and_harms_nobody(checkpoint, expected, stream):
    body = json.dumps({"prompt": PROMPT, "max_tokens": 400, "ignore_eos": True, "stream": stream})
    with Network(checkpoint(), stages=2) as network, ThreadPoolExecutor() as clients:
        gate, url = Gate(network.executors["stage1"], steps=3), urlsplit(network.url)
        with socket.create_connection((url.hostname, url.port)) as leaving:
            head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            leaving.sendall((head + body).encode())
            gate.wait()
            staying = clients.submit(network.generate, PROMPT, 16)
            eventually(lambda: network.metrics()["din_requests_running"] == 2)
        eventually(lambda: network.metrics()["din_requests_running"] == 1)
        gate.open()
        assert staying.result() == expected(PROMPT, 16)
        assert network.pages_used() == 0


def test_a_cache_too_small_for_all_preempts_and_one_too_small_for_one_refuses(tmp_path):
    folder = make_checkpoint(tmp_path, "llama", max_position_embeddings=4096)
    prompts = [random_prompt(length) for length in (900, 1000)]
    with Network(folder, stages=2, kv_tokens=2048) as network, ThreadPoolExecutor() as clients:
        alone = [network.generate(prompt, 100) for prompt in prompts]
        gate = Gate(network.executors["stage0"], steps=0)
        together = clients.map(lambda prompt: network.generate(prompt, 100), prompts)
        eventually(lambda: network.metrics()["din_requests_running"] == 2)
        gate.open()
        assert list(together) == alone
        assert (network.metrics()["din_preemptions_total"] > 0, network.pages_used()) == (True, 0)
        with pytest.raises(
            openai.BadRequestError, match="the KV cache holds 2048 tokens, but the request needs 2100"
        ):
            network.complete(random_prompt(2000), 100)


def test_with_layers_missing_callers_are_told_which(checkpoint):
    with Network(checkpoint()) as network:
        network.add("first", 0, 1)
        for reply in (
            call(f"{network.url}/health"),
            call(f"{network.url}/v1/completions", {"prompt": PROMPT}),
        ):
            assert (reply.status, reply.headers["Retry-After"]) == (503, "5")
            assert "no executor serves layers 2-3 (held: 0-1)" in reply.error["message"]


def test_a_client_that_falls_silent_in_its_body_is_answered(network, monkeypatch):
    monkeypatch.setattr("din.access.exchange.SILENCE_SECONDS", 0.05)
    address = urlsplit(network.url)
    with socket.create_connection((address.hostname, address.port)) as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        assert client.recv(99).startswith(b"HTTP/1.1 408")
