"""Training files as people save them, and what is said of bad ones."""

import json
from pathlib import Path

import pytest
from openai.types.chat import ChatCompletionMessage, ParsedChatCompletionMessage

from din.access.tokenizer import Tokenizer
from din.access.tuning.dataset import BadFile, Reader
from tests.support.spelling import save_tokenizer

ORDERS = Path(__file__).parents[2] / "examples" / "orders.jsonl"


def line(question="é\u2028\x85?", answer="Yes", **more):
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer, **more}]
    return json.dumps({"messages": messages}, ensure_ascii=False)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    reader = Reader(Tokenizer("x", save_tokenizer(folder)), 100, is_serving=lambda: False)

    def read(data):
        (folder / "data").write_bytes(data.encode() if isinstance(data, str) else data)
        return reader.read(folder / "data")

    return read


@pytest.mark.parametrize(
    "data",
    [
        f"\ufeff{line()}\r\n{line()}\r\n",
        f"\n{line()}\n \t\n\n  {line()}",
        f"\ufeff{line()}\r\ufeff{line()}\r",
        f"{line()}\r\n{line()}\r\n".encode("utf-16"),
    ],
    ids=["windows", "blank lines", "joined", "powershell"],
)
def test_files_as_people_save_them(read, data):
    assert read(data) == 2 * read(line())


@pytest.mark.parametrize(("name", "value"), [("wieght", 0), ("toolcalls", [{}]), ("reasoning", "secret")])
def test_an_unknown_field_of_a_message_is_named(read, name, value):
    with pytest.raises(BadFile, match=rf"^line 2: messages\.1\.{name}: this parameter is not supported$"):
        read(f"{line()}\n{line(**{name: value})}")


def test_answers_as_the_openai_client_dumps_them(read):
    said = {"role": "assistant", "content": "Yes", "annotations": []}
    for answer in (ChatCompletionMessage(**said), ParsedChatCompletionMessage[str](**said, parsed="Yes")):
        assert read(line(**answer.model_dump(), weight=1)) == read(line())
    with pytest.raises(BadFile, match="function_call is not supported"):
        read(line(function_call={"name": "f", "arguments": "{}"}))


def test_the_example_file_is_good(read):
    assert len(read(ORDERS.read_bytes())) == 100


def test_each_bad_line_is_named_and_none_is_quoted(read):
    bad = {
        line("secret")[:-9].encode(): "this is not JSON",
        line("secret é").encode("latin-1"): "column 51 is not UTF-8",
        line("secret", weight=0).encode(): "there is no assistant message",
        line("secret", role="gpt").encode(): "messages.1.role: Input should be",
        line("secret" * 15).encode(): "it has 112 tokens, and the limit is 100",
        line("secret" * 1000).encode(): "it has 6,003 characters",
        line("secret", None).encode(): "messages.1: an assistant message needs content",
        b'"secret"': "this is not an object",
        b'{"text": "secret"}': "messages: Field required",
    }
    with pytest.raises(BadFile) as refusal:
        read(b"\r\n".join([line().encode(), b"", *bad, line().encode()]))
    for number, (said, cause) in enumerate(
        zip(str(refusal.value).splitlines(), bad.values(), strict=True), 3
    ):
        assert said.startswith(f"line {number}: {cause}")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("\ufeff\r\n \n", "^the file has no examples$"),
        (f"[\n{line()},\n{line()}\n]", "^line 1: this is a JSON array.*$"),
        (json.dumps(json.loads(line()), indent=2), "^line 1: this object spans several lines.*$"),
        ("x\n" * 1000, "line 10: .*\nthe lines after that were not checked$"),
        (line().replace("Yes", "\\ud800"), "^line 1: this is not JSON"),
        (line().encode("utf-16")[:-1], "save it as UTF-8"),
    ],
    ids=["empty", "array", "indented", "all bad", "half a pair", "cut short"],
)
def test_a_file_of_another_kind(read, data, cause):
    with pytest.raises(BadFile, match=cause):
        read(data)
