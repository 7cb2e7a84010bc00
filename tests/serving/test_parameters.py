"""What each parameter does to an answer, against transformers and the `openai` package's types."""

import json
import shutil
from collections import Counter

import openai
import pytest
import torch
from openai.types import Completion, completion_create_params
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat import completion_create_params as chat_params

from din.access.bodies import BOOKKEEPING, NEUTRAL_VALUES, ChatBody, CompletionBody
from tests.support.http import call
from tests.support.models import CONTEXT, EOS, load_reference, random_prompt, tokens_of
from tests.support.network import Network

PROMPT = random_prompt(12)
HELLO = [{"role": "user", "content": "t10 t11"}]
HELLO_TOKENS = [1, 3, 10, 11, 4, 5]


@pytest.fixture(scope="module")
def network(checkpoint):
    with Network(checkpoint(), stages=2, speculation="ngram") as running:
        yield running


@pytest.fixture(scope="module")
def reference(checkpoint):
    return load_reference(checkpoint())


@torch.no_grad()
def logprobs_of(reference, tokens):
    return reference(torch.tensor([tokens])).logits[0].log_softmax(-1)


def joined(chunks):
    """By index: the text, and the finish reasons."""
    texts, reasons = {}, {}
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        texts[choice.index] = texts.get(choice.index, "") + choice.text
        reasons.setdefault(choice.index, []).extend(filter(None, [choice.finish_reason]))
    return texts, reasons


def test_choices_have_their_own_index_seed_and_finish_reason(network):
    prompts, options = [PROMPT, random_prompt(70)], {"temperature": 1}
    alone = [
        network.complete(each, 9, seed=7 + n, **options).choices[0].text for each in prompts for n in (0, 1)
    ]
    assert len(set(alone)) == 4
    stop = alone[1].split()[4] + " "
    texts = dict(enumerate(text.partition(stop)[0] for text in alone))
    reasons = {index: ["stop" if stop in text else "length"] for index, text in enumerate(alone)}

    whole = network.complete(prompts, 9, n=2, seed=7, stop=stop, **options)
    assert joined([whole]) == (texts, reasons)
    assert [choice.index for choice in whole.choices] == [0, 1, 2, 3]
    assert joined(network.complete(prompts, 9, n=2, seed=7, stop=stop, stream=True, **options)) == (
        texts,
        reasons,
    )
    assert network.complete(prompts, 9, n=2).usage.model_dump(
        include={"prompt_tokens", "completion_tokens"}
    ) == {
        "prompt_tokens": 82,
        "completion_tokens": 36,
    }
    assert network.pages_used() == 0


@pytest.mark.parametrize("length", [1, 100, CONTEXT])
def test_echo_gives_the_prompts_logprobs_also_when_it_is_cached(network, reference, length):
    prompt = random_prompt(length)
    table = logprobs_of(reference, prompt)
    network.complete(prompt[:-1] or prompt, 1)
    for _ in range(2):
        reply = network.complete(prompt, 0, echo=True, logprobs=2)
        [choice], scores = reply.choices, reply.choices[0].logprobs
        assert (tokens_of(choice.text), choice.finish_reason, reply.usage.completion_tokens) == (
            prompt,
            "length",
            0,
        )
        assert tokens_of("".join(scores.tokens)) == prompt
        assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
        assert scores.token_logprobs[1:] == pytest.approx(
            table[range(length - 1), prompt[1:]].tolist(), abs=1e-3
        )
        assert [tokens_of("".join(top))[:2] for top in scores.top_logprobs[1:]] == table.topk(
            2
        ).indices.tolist()[:-1]
        assert [tokens_of(choice.text[offset:])[0] for offset in scores.text_offset] == prompt


def test_an_echo_streamed_runs_on_into_the_answer(network, reference):
    text = " ".join(f"t{token}" for token in PROMPT)
    [whole] = network.complete(text, 20, echo=True, logprobs=0).choices
    tokens = tokens_of(whole.text)
    assert (whole.text.startswith(text), len(tokens)) == (True, 32)
    right = logprobs_of(reference, tokens)[range(31), tokens[1:]].tolist()
    assert whole.logprobs.token_logprobs[1:] == pytest.approx(right, abs=1e-3)
    chunks = [chunk.choices[0] for chunk in network.complete(text, 20, echo=True, logprobs=0, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert [offset for chunk in chunks for offset in chunk.logprobs.text_offset] == whole.logprobs.text_offset


def test_a_chats_logprobs_are_the_models_own_and_leave_out_a_stop_string(network, reference):
    def chat(**options):
        return network.client.chat.completions.create(
            model="alias", messages=HELLO, max_tokens=8, temperature=2, seed=1, presence_penalty=1,
            logprobs=True, top_logprobs=3, **options,
        )  # fmt: skip

    [choice] = chat().choices
    tokens, entries = tokens_of(choice.message.content), choice.logprobs.content
    table = logprobs_of(reference, HELLO_TOKENS + tokens)[5:-1]
    assert [entry.logprob for entry in entries] == pytest.approx(table[range(8), tokens].tolist(), abs=1e-3)
    assert [tokens_of("".join(top.token for top in e.top_logprobs)) for e in entries] == table.topk(
        3
    ).indices.tolist()
    assert [bytes(entry.bytes).decode() for entry in entries] == [f" t{token}" for token in tokens]
    chunks = chat(stream=True, stop=entries[5].token + entries[6].token)
    assert [e.token for chunk in chunks for e in chunk.choices[0].logprobs.content] == [
        e.token for e in entries[:5]
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"presence_penalty": -1.5},
        {"frequency_penalty": 0.7, "presence_penalty": -2},
        {"logit_bias": {"7": 3.5, "9": 4, "200": -100}, "frequency_penalty": 0.2},
    ],
    ids=str,
)
def test_penalties_and_biases_follow_openais_formula(network, reference, options):
    tokens = PROMPT * 2
    for _ in range(40):
        logits = logprobs_of(reference, tokens)[-1]
        for token, count in Counter(tokens[24:]).items():
            logits[token] -= count * options.get("frequency_penalty", 0) + options.get("presence_penalty", 0)
        for token, bias in options.get("logit_bias", {}).items():
            logits[int(token)] += bias
        tokens = [*tokens, int(logits.argmax())]
    assert network.generate(PROMPT * 2, 40, **options) == tokens[24:] != network.generate(PROMPT * 2, 40)


@pytest.mark.parametrize("penalty", [0.5, 1.8])
def test_the_repetition_penalty_is_transformers(network, reference, penalty):
    right = reference.generate(
        torch.tensor([PROMPT]),
        max_new_tokens=40,
        do_sample=False,
        repetition_penalty=penalty,
        eos_token_id=None,
    )
    assert network.generate(PROMPT, 40, extra={"repetition_penalty": penalty}) == right[0, 12:].tolist()


def test_min_tokens_holds_off_end_tokens_and_stop_strings(network, expected):
    def count(**options):
        return network.complete(PROMPT, 30, ignore_eos=False, **options).usage.completion_tokens

    assert [count(logit_bias={EOS: 100}, extra={"min_tokens": least}) for least in (0, 1, 7)] == [1, 2, 8]
    assert [count(stop="t", extra={"min_tokens": least}) for least in (0, 7)] == [1, 7]
    assert count(extra={"stop_token_ids": [expected(PROMPT, 1)[0]]}) == 1


def test_defaults_come_from_the_generation_config(network, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "copy")
    defaults = {"temperature": 0.6, "top_k": 5, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.3}
    (folder / "generation_config.json").write_text(json.dumps(defaults | {"max_new_tokens": 25}))

    def text(url, **fields):
        reply = call(f"{url}/v1/completions", {"prompt": PROMPT, "seed": 3, "ignore_eos": True} | fields)
        return json.loads(reply.text)["choices"][0]["text"]

    with Network(folder, stages=1) as tuned:
        assert (
            text(tuned.url)
            == text(network.url, max_tokens=25, **defaults)
            != text(network.url, max_tokens=25)
        )
        plain = {
            "temperature": 1,
            "top_k": 0,
            "top_p": 1,
            "min_p": 0,
            "repetition_penalty": 1,
            "max_tokens": 16,
        }
        assert text(tuned.url, **plain) == text(network.url)


def test_tokenize_and_detokenize(network):
    def post(path, **body):
        return json.loads(call(network.url + path, body).text)

    assert post("/tokenize", prompt="t7 t8", return_token_strs=True) == {
        "count": 2, "max_model_len": CONTEXT, "tokens": [7, 8], "token_strs": ["t7", "t8"],
    }  # fmt: skip
    assert post("/tokenize", messages=HELLO)["tokens"] == HELLO_TOKENS
    assert post("/tokenize", messages=HELLO, add_generation_prompt=False)["tokens"] == HELLO_TOKENS[:-1]
    assert post("/detokenize", tokens=[7, 8]) == {"prompt": "t7 t8"}
    assert "either prompt or messages" in post("/tokenize")["error"]["message"]
    assert "token id -1 is outside" in post("/detokenize", tokens=[-1])["error"]["message"]


def test_answers_fit_the_openai_packages_types(network):
    common = {"n": 2, "max_tokens": 3}
    chat = common | {"messages": HELLO, "logprobs": True, "top_logprobs": 2}
    for path, body, kind in (
        ("completions", common | {"prompt": PROMPT, "logprobs": 2}, Completion),
        ("chat/completions", chat, ChatCompletion),
    ):
        assert not kind.model_validate_json(
            call(f"{network.url}/v1/{path}", body).text, strict=True
        ).model_extra
    options = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
    *events, done = call(f"{network.url}/v1/chat/completions", chat | options).text.strip().split("\n\n")
    chunks = [
        ChatCompletionChunk.model_validate_json(each.removeprefix("data: "), strict=True) for each in events
    ]
    counts = [chunk.usage.completion_tokens for chunk in chunks]
    assert (done, counts, counts[-1]) == ("data: [DONE]", sorted(counts), 6)
    assert sorted(c.index for chunk in chunks for c in chunk.choices if c.delta.role == "assistant") == [0, 1]


def test_each_of_openais_parameters_is_served_or_refused_or_changes_nothing(network):
    def others(params, body):
        return (
            params.CompletionCreateParamsBase.__annotations__.keys() - body.model_fields.keys() - BOOKKEEPING
        )

    assert others(completion_create_params, CompletionBody) <= NEUTRAL_VALUES.keys()
    for name in others(chat_params, ChatBody):
        with pytest.raises(openai.BadRequestError, match=f"{name}: this parameter is not supported"):
            network.client.chat.completions.create(model="alias", messages=HELLO, extra_body={name: "high"})
