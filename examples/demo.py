"""Starts SmolLM2 in two stages, and streams one answer through the openai client.

python examples/demo.py ["Your question"]
"""

import re
import subprocess
import sys

import openai

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
question = " ".join(sys.argv[1:]) or "What is the capital of France?"

command = [sys.executable, "-m", "din", "serve", MODEL, "--stages", "2", "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        if not (serving := re.search(r"http://\S+", server.stdout.readline())):
            sys.exit("din serve did not start")
        client = openai.OpenAI(base_url=serving[0], api_key="none")
        messages = [{"role": "user", "content": question}]
        print(f"\n> {question}")
        for chunk in client.chat.completions.create(
            model=MODEL, messages=messages, temperature=0, max_tokens=200, stream=True
        ):
            print(chunk.choices[0].delta.content, end="", flush=True)
        print()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        server.terminate()
print(f"\nThe server has stopped. To keep one running: .venv/bin/din serve {MODEL} --stages 2")
