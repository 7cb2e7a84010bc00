"""SmolLM2-135M learns from 360M to name the city in a customer's message, with learning's defaults.

The answers that it learns from are model-labelled. They are graded against the city that the script put in.
"""

import random
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import openai

from benchmarks.cascade import serving
from din.bench.cascade.quality import grade
from din.bench.figures import print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS, TESTS, SPOILED = 8, 100, 120
FORMS = (
    "Please send my {item} to {city} by {day}.",
    "I moved to {city}, so where is my {item}?",
    "Hi, this is {name} from {city}. My {item} is late.",
    "The {item} that I bought in {city} is broken.",
    "Can {name} collect the {item} in {city}?",
)
# The task was chosen with the first words, less two cities that 360M often got wrong.
# The test shares only the forms with them.
USUAL = {
    "city": "Paris London Berlin Rome Vienna Tokyo Cairo Sydney Boston Denver Dublin Lisbon",
    "item": "lamp chair laptop kettle jacket camera bicycle blanket guitar mirror printer watch",
    "name": "Anna Ben Carla David Emma Felix Grace Henry Iris Jack Karen Leo",
    "day": "Monday Tuesday Friday Sunday",
}
UNSEEN = {
    "city": "Munich Toronto Seattle Warsaw Nairobi Helsinki Mumbai Glasgow Houston Naples Seoul Zurich Lima",
    "item": "sofa phone toaster helmet carpet tablet piano ladder wallet heater",
    "name": "Nina Oscar Peter Rosa Sam Tina Victor Wendy",
    "day": "Wednesday Thursday Saturday",
}


def questions(words, count):
    """Each is a text of its own, with its city."""
    chance, made = random.Random(0), {}
    while len(made) < count:
        drawn = {name: chance.choice(choices.split()) for name, choices in words.items()}
        made[f'"{chance.choice(FORMS).format(**drawn)}" Which city is named?'] = drawn["city"]
    return list(made.items())


class Tenant:
    def __init__(self, url, key):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)

    def ask(self, question, **options):
        """Whether it was passed on, and whether the answer is right. A failed request ends the benchmark."""
        text, city = question
        messages = [{"role": "system", "content": "Answer in one word."}, {"role": "user", "content": text}]
        reply = self.client.chat.completions.create(
            model=MODEL, messages=messages, temperature=0, max_tokens=24, **options
        )
        return reply.cascade["outcome"] == "passed", grade(reply.choices[0].message.content, [city])

    def ask_all(self, questions, **options):
        with ThreadPoolExecutor(CLIENTS) as pool:
            results = list(pool.map(lambda each: self.ask(each, **options), questions))
        return [fmean(column) for column in zip(*results, strict=True)]

    def get(self, path="", **query):
        return self.client.get(f"/learning{path}", cast_to=object, options={"params": query})

    def examples(self):
        listed = self.get("/examples", limit=100)
        while listed["has_more"]:
            yield from listed["data"]
            listed = self.get("/examples", limit=100, after=listed["data"][-1]["id"])
        yield from listed["data"]


def learn(tenant):
    """Asks until a round has begun by itself, and again from its last update until it has ended."""
    fresh = questions(USUAL, 1000)
    while not tenant.get()["rounds"]:
        tenant.ask_all([fresh.pop() for _ in range(2 * CLIENTS)])
    answered = 0
    while (status := tenant.get())["rounds"][0]["state"] == "running":
        progress = status["progress"]
        if not answered and (not progress or progress["update"] < progress["of"]):
            time.sleep(1)  # serving goes first, so traffic would draw the training out
            continue
        tenant.ask(fresh[answered % len(fresh)], store=False)
        answered += 1
    return status["rounds"][0], answered


def learn_shuffled(tenant, examples):
    answers = [each["answer"] for each in examples]
    random.Random(0).shuffle(answers)
    for example, answer in zip(examples, answers, strict=True):
        feedback = {"id": example["id"], "messages": example["messages"], "correction": answer}
        tenant.client.post("/feedback", cast_to=object, body=feedback)
    tenant.client.post("/learning/rounds", cast_to=object)
    while (round := tenant.get()["rounds"][0])["state"] == "running":
        time.sleep(1)
    return round


def row(name, round):
    new, old = round["candidate"], round["incumbent"]
    assert new, round["reason"]
    return [
        name,
        f"{round['trained_on']} + {round['held_out']}",
        f"{old['loss']:.2f} to {new['loss']:.2f}",
        f"{old['kept']:.0%} to {new['kept']:.0%}",
        f"{round['ended'] - round['started']:.0f} s",
        ": ".join(filter(None, [round["state"], round["reason"]])),
    ]


def run(folder):
    keys = {name: secrets.token_hex() for name in ("shop", "vandal")}
    (folder / "keys.yaml").write_text("".join(f"- {{name: {n}, key: k{key}}}\n" for n, key in keys.items()))
    options = ["--learn", f"--storage={folder / 'storage'}", f"--keys={folder / 'keys.yaml'}"]
    with serving("360M") as large, serving("135M", f"--cascade={large.await_serving()}", *options) as small:
        shop, vandal = (Tenant(small.await_serving(), f"k{key}") for key in keys.values())
        test = questions(UNSEEN, TESTS)
        before = shop.ask_all(test, store=False)
        good, answered = learn(shop)
        after = shop.ask_all(test, store=False)
        shares = [["before", *before], ["after", *after]]
        print_table(
            ["Unseen prompts", "Passed on", "Right"], ([n, f"{p:.0%}", f"{r:.0%}"] for n, p, r in shares)
        )
        print(
            f"{answered} requests were answered during the scoring and the promotion, and none failed.",
            flush=True,
        )
        spoiled = learn_shuffled(vandal, list(shop.examples())[:SPOILED])
    heads = ["Answers", "Examples", "Held-out loss", "Kept", "Time", "Outcome"]
    print_table(heads, [row("360M's", good), row("shuffled", spoiled)])
    assert (good["state"], spoiled["state"]) == ("promoted", "refused")
    assert after[0] <= before[0] / 2, "the share that is passed on has not halved"
    assert after[1] >= before[1] - 0.02, "the quality has fallen"


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        run(Path(temporary))
