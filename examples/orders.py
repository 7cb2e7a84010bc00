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

draw = random.Random(0)
for _ in range(100):
    count, thing, city = draw.randrange(2, 100), draw.choice(THINGS), draw.choice(CITIES)
    order = draw.choice(ORDERS).format(count=count, thing=thing, city=city)
    answer = f"{city} | {thing} | {count}"
    messages = [{"role": "user", "content": order}, {"role": "assistant", "content": answer}]
    print(json.dumps({"messages": messages}))
