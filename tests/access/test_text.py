"""Tokens to streamed text, and stop strings in it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

from din.access.detokenizer import Detokenizer
from din.access.stops import StopFilter
from din.access.tokenizer import Tokenizer
from din.errors import DinError
from din.execution.checkpoint import open_checkpoint
from tests.support.models import SMOLLM

texts = st.text("ab 你好世界😀👩‍👩‍👧é\n", max_size=30)


@pytest.fixture(scope="module", params=["byte-level", "byte fallback"])
def tokenizer(request, tmp_path_factory):
    if request.param == "byte-level":
        return Tokenizer(SMOLLM, open_checkpoint(SMOLLM).folder)
    # As Llama 2 and Mistral have it: a leading space is dropped, and unknown characters are spelt in bytes.
    pieces = ["▁", "a", "b", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    backend = Backend(
        models.BPE({piece: i for i, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True)
    )
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    backend.decoder = decoders.Sequence(steps)
    folder = tmp_path_factory.mktemp("tokenizer")
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    return Tokenizer("made", folder)


def streamed(tokenizer, prompt, tokens):
    detokenizer = Detokenizer(tokenizer, prompt)
    return [*map(detokenizer.add, tokens), detokenizer.flush()]


@given(text=texts, cut=st.integers(0, 60))
def test_pieces_continue_the_prompt_with_no_broken_character(tokenizer, text, cut):
    tokens = tokenizer.encode(text)
    assert "".join(streamed(tokenizer, [], tokens)) == text
    prompt = tokenizer.decode(tokens[:cut])
    if "\ufffd" not in prompt:
        assert prompt + "".join(streamed(tokenizer, tokens[:cut], tokens[cut:])) == text


@given(text=texts, cut=st.integers(0, 60))
def test_an_answer_cut_short_loses_only_its_unfinished_character(tokenizer, text, cut):
    assert text.startswith("".join(streamed(tokenizer, [], tokenizer.encode(text)[:cut])))


def test_a_model_that_writes_only_broken_bytes_is_not_held_back_for_ever(tokenizer):
    broken = tokenizer.encode("😀")[-1]
    assert "".join(streamed(tokenizer, [], [broken] * 1000)[:-1]).count("\ufffd") > 900


@given(st.lists(st.text("ab", max_size=4)), st.lists(st.text("ab", max_size=4), max_size=3))
def test_no_part_of_a_stop_string_is_sent_however_the_text_is_cut(pieces, stops):
    text, stopper, sent = "".join(pieces), StopFilter(stops), ""
    for piece in pieces:
        sent += "" if stopper.stopped else stopper.feed(piece)
    ends = [
        (end, end - len(s)) for end in range(len(text) + 1) for s in stops if s and text[:end].endswith(s)
    ]
    assert stopper.stopped == bool(ends)
    assert sent + stopper.held == (text[: min(ends)[1]] if ends else text)


def test_every_end_token_of_the_generation_config_stops(checkpoint, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes((checkpoint() / "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer_config.json").write_bytes((checkpoint() / "tokenizer_config.json").read_bytes())
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [7, 9]}))
    assert Tokenizer("made", tmp_path).stop_tokens == {7, 9}


def test_a_checkpoint_without_a_tokenizer(tmp_path):
    with pytest.raises(DinError, match="bare has no tokenizer"):
        Tokenizer("bare", tmp_path)


@given(text=texts)
def test_the_tokens_bytes_join_to_the_text(tokenizer, text):
    assert b"".join(map(tokenizer.spell, tokenizer.encode(text))).decode() in (text, f" {text}")
