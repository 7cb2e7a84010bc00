"""Writes a hundred examples of a simple rule to tune on: python examples/orders.py > examples/orders.jsonl"""

import json
import random

THINGS = ["lamps", "chairs", "books", "kettles", "pens", "boots", "maps", "clocks", "ropes", "plates", "bags"]
CITIES = ["Oslo", "Lima", "Cairo", "Paris", "Tokyo", "Delhi", "Rome", "Dakar", "Quito", "Seoul", "Perth"]
ORDERS = [
    "Send {count} {thing} to {city}.",
    "Our shop in {city} needs {count} {thing}.",
    "Could you ship {count} {thing} to {city}, please?",
    "{city} has run out of {thing}. They want {count}.",
]


def orders(examples: int) -> list[tuple[str, str]]:
    """Each with its answer."""
    draw, made = random.Random(0), []
    for _ in range(examples):
        count, thing, city = draw.randrange(2, 100), draw.choice(THINGS), draw.choice(CITIES)
        order = draw.choice(ORDERS).format(count=count, thing=thing, city=city)
        made.append((order, f"{city} | {thing} | {count}"))
    return made


if __name__ == "__main__":
    for order, answer in orders(100):
        messages = [{"role": "user", "content": order}, {"role": "assistant", "content": answer}]
        print(json.dumps({"messages": messages}))
