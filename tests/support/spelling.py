"""Tokenizers that spell every text in bytes, with chat templates of several kinds."""

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tests.support.models import make_checkpoint

SPECIAL = ["<|pad|>", "<|start|>", "<|end|>"]
PLAIN = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% if hurry %}Now:{% endif %}{% endif %}"
)
_WITH_CALLS = (
    "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls %}CALL{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_CALL = '{"name": "{{ call.function.name }}", "KEY": {{ call.function.arguments | tojson }}}'
TAGGED = _WITH_CALLS.replace("CALL", f"<tool_call>\n{_CALL.replace('KEY', 'arguments')}\n</tool_call>")
BARE = _WITH_CALLS.replace("CALL", "{{ '{' }}" + _CALL[1:].replace("KEY", "parameters"))
TAGS = ["<tool_call>", "</tool_call>", "<think>"]


def save_tokenizer(folder, template=PLAIN, added=(), special=False):
    pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    backend.add_tokens([AddedToken(each, special=special) for each in added])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, eos_token="<|end|>")
    tokenizer.save_pretrained(folder)
    return folder


def spelling_checkpoint(folder, *args):
    return save_tokenizer(make_checkpoint(folder, "llama", max_position_embeddings=2048), *args)
