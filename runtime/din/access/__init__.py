"""The OpenAI API: keys, request checks, the tokenizer and streaming."""
