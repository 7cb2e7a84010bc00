"""What int8 activations cost: perplexity with and without, where a model crosses two links between sites."""

import argparse
import math
import pydoc_data.topics

import torch
from transformers import AutoTokenizer

from benchmarks.runners import Runners
from din.execution.linear import choose_arithmetic
from din.execution.model import open_model
from din.transport.din_pb2 import Draw, Result
from din.transport.steps import int8_bytes, pages_for

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]
TOPICS = ("objects", "naming", "import", "exceptions")  # of Python's own manual
TOKENS, CHUNK = 512, 128


def perplexity(runners, texts, rounded):
    logprobs = []
    for tokens in texts:
        runners.forget()
        for start in range(0, len(tokens) - 1, CHUNK):
            following = tokens[start + 1 : start + 1 + CHUNK]
            outcome = runners.next_step({0: tokens[start : start + len(following)]})
            del outcome.step.draws[:]
            for behind, token in reversed(list(enumerate(reversed(following)))):
                outcome.step.draws.append(Draw(top_p=1, behind=behind, alternatives=0, given=token))
            for hop in outcome.step.hops[1:]:
                hop.far = True
            for runner in runners.each:
                outcome = runner.step(outcome, int8_if_far=rounded)
            assert isinstance(outcome, Result)
            logprobs += [score.logprob for score in outcome.scores]
    return math.exp(-sum(logprobs) / len(logprobs)), len(logprobs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    for name in parser.parse_args().models:
        model, tokenizer = open_model(name), AutoTokenizer.from_pretrained(name)
        texts = [
            tokenizer.encode(" ".join(pydoc_data.topics.topics[each].split()))[:TOKENS] for each in TOPICS
        ]
        arithmetic = choose_arithmetic(model.profile.dtype, torch.device("cpu"), model.profile.quantization)
        runners = Runners(model, arithmetic, stages=3, pages=pages_for(TOKENS))
        (exact, count), (rounded, _) = (perplexity(runners, texts, rounded) for rounded in (False, True))
        width = model.profile.hidden_size
        print(
            f"{name}: perplexity over {count} tokens {exact:.3f} exact, {rounded:.3f} with int8 "
            f"({rounded / exact - 1:+.2%}); bytes a token {width * arithmetic.activations.itemsize} "
            f"and {int8_bytes(width)}"
        )


if __name__ == "__main__":
    main()
