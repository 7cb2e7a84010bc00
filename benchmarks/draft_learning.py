"""SmolLM2-135M, as the draft of 360M, learns its model-labelled answers to one kind of question."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from tempfile import TemporaryDirectory

from benchmarks.cascade import serving
from benchmarks.learning import CLIENTS, MODEL, UNSEEN, USUAL, Tenant, questions
from din.bench.client import Endpoint
from din.bench.figures import print_table

STORED, TESTS = 50, 12  # of those stored 12 are held out, and a round needs 10
SYSTEM = {"role": "system", "content": "Answer in one sentence."}


def ask(tenant, question, **options):
    messages = [SYSTEM, {"role": "user", "content": question[0]}]
    return tenant.client.chat.completions.create(
        model="", messages=messages, temperature=0, max_tokens=32, **options
    )


def try_unseen(tenant, url):
    """One at a time, since a draft rests in a large batch. Returns the answers and a row."""

    def counts():
        return [Endpoint(url).metric(f"din_{name}_total") for name in ("guesses", "right_guesses")]

    before, replies = counts(), [ask(tenant, each, store=False) for each in questions(UNSEEN, TESTS)]
    guesses, right = (now - then for now, then in zip(counts(), before, strict=True))
    tokens = sum(each.usage.completion_tokens for each in replies)
    row = [f"{guesses:.0f}", f"{right / max(1, guesses):.0%}", f"{right / tokens:.0%}"]
    return [each.choices[0].message.content for each in replies], row


def run(storage):
    with serving("360M", f"--draft={MODEL}", "--learn", f"--storage={storage}", memory="4Gi") as server:
        tenant = Tenant(url := server.await_serving(), "none")
        answers, before = try_unseen(tenant, url)
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(partial(ask, tenant), questions(USUAL, STORED)))
        tenant.client.post("/learning/rounds", cast_to=object)
        while (round := tenant.get()["rounds"][0])["state"] == "running":
            time.sleep(1)
        assert round["state"] == "promoted", round["reason"]
        same, after = try_unseen(tenant, url)
    heads = ["Unseen prompts", "Guesses", "Right", "Tokens guessed"]
    print_table(heads, [["before", *before], ["after", *after]])
    print(
        f"The round took {round['ended'] - round['started']:.0f} s for {round['trained_on']} examples. "
        f"On {round['held_out']} held out, the draft guessed {round['incumbent']['guessed']:.0%} "
        f"of the tokens before and {round['candidate']['guessed']:.0%} after."
    )
    assert same == answers, "learning has changed an answer"


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        run(temporary)
