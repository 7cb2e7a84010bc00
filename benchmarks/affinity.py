"""Chats on two replicas: the time to first token of the turns after the first, by how they are routed.

Each chat is about a document of its own. Chats begin and their users think at random times, the same in each
run, so any number of other turns come between two of one chat. Round robin then finds the replica of the
last turn about half of the time, which the column "Whole history" shows.
"""

import argparse
import random
import statistics
import time
from functools import partial
from itertools import pairwise
from multiprocessing.pool import ThreadPool

from benchmarks.two_cores import NO_SHARING, ROUND_ROBIN, copied_tokens, seconds_to_read, serving
from din.bench.client import Endpoint, Turn
from din.bench.figures import percentile, print_table
from din.transport.steps import PAGE_TOKENS

BASELINE = "round robin"
LAYOUTS = {BASELINE: ROUND_ROBIN | NO_SHARING, "round robin, with sharing": ROUND_ROBIN, "default": {}}
# A chat begins in twice the time that one executor takes to read so many tokens.
PACE_TOKENS = 1024
THINKING_SECONDS = (1, 8)
DOCUMENT_LINES = (20, 40)  # of about 25 tokens each
ANSWER_TOKENS = 32

PLACES = ("the north pier", "the old market", "the school", "the hospital", "the mill", "the station")
GOODS = ("apples", "timber", "paper", "flour", "bicycles", "blankets", "paint", "books")
NOTES = ("It came on time.", "Rain held it up.", "Two boxes were damaged.", "The driver was new.")
QUESTIONS = (
    "What does the log say about the {goods} that went to {place}?",
    "Did anything go wrong with the deliveries to {place}? Answer briefly.",
    "Write a short note to {place} about their next delivery of {goods}.",
)


def document(chance: random.Random) -> str:
    lines = (
        f"On day {day}, a van took {chance.randint(2, 99)} boxes of {chance.choice(GOODS)} to "
        f"{chance.choice(PLACES)}. {chance.choice(NOTES)}"
        for day in range(1, chance.randint(*DOCUMENT_LINES) + 1)
    )
    return "Here is our delivery log.\n\n" + "\n".join(lines) + "\n\n"


def chat(endpoint: Endpoint, turns: int, pace: float, number: int) -> list[Turn]:
    chance = random.Random(number)
    messages, answers, preamble = [], [], document(chance)
    time.sleep(pace * (number + chance.random()))
    for turn in range(turns):
        if turn:
            time.sleep(chance.uniform(*THINKING_SECONDS))
        question = chance.choice(QUESTIONS).format(goods=chance.choice(GOODS), place=chance.choice(PLACES))
        messages.append({"role": "user", "content": question if turn else preamble + question})
        lengths = {"min_tokens": ANSWER_TOKENS, "max_tokens": ANSWER_TOKENS}
        answers.append(endpoint.chat({"messages": messages, "temperature": 0} | lengths))
        messages.append({"role": "assistant", "content": answers[-1].text})
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=150, help="for which chats begin")
    parser.add_argument("--turns", type=int, default=4, choices=range(2, 21), metavar="2..20")
    options = parser.parse_args()
    rows, means, pace = [], {}, 0.0
    for name, fields in LAYOUTS.items():
        with serving(fields) as (_, endpoint):
            pace = pace or 2 * seconds_to_read(endpoint, PACE_TOKENS)  # the same for every layout
            with ThreadPool(count := max(2, round(options.seconds / pace))) as users:
                chats = users.map(partial(chat, endpoint, options.turns, pace), range(count), chunksize=1)
            copied = sum(copied_tokens(endpoint, source) for source in ("peer", "store"))
        later = [pair for answers in chats for pair in pairwise(answers)]
        firsts = [1000 * turn.first_token_seconds for _, turn in later]
        means[name] = statistics.mean(firsts)
        whole = statistics.mean(turn.cached_tokens > last.prompt_tokens - PAGE_TOKENS for last, turn in later)
        cached = sum(turn.cached_tokens for _, turn in later) / sum(turn.prompt_tokens for _, turn in later)
        times = [f"{ms:.0f}" for ms in (means[name], percentile(firsts, 50), percentile(firsts, 90))]
        shares = [f"{means[name] / means[BASELINE]:.2f}", f"{whole:.0%}", f"{cached:.0%}"]
        rows.append([name, *times, *shares, f"{copied:,}"])
    header = ["Routing", "First token mean ms", "P50", "P90", "Mean / round robin's", "Whole history"]
    print_table([*header, "Tokens cached", "Tokens copied"], rows)
    prompt = statistics.mean(turn.prompt_tokens for _, turn in later)
    print(f"\nA chat every {pace:.1f} s: {len(later)} later turns, of {prompt:.0f} tokens on average.")
    print("Target: the default has a third of round robin's mean, or less.")


if __name__ == "__main__":
    main()
