"""Rules that a model can only know from examples."""

import random
from collections.abc import Callable

NAMES = [
    "Anna",
    "Boris",
    "Carla",
    "David",
    "Elena",
    "Farid",
    "Grace",
    "Hugo",
    "Irene",
    "Jonas",
    "Kate",
    "Leo",
]
CITIES = ["Paris", "Rome", "Oslo", "Lima", "Cairo", "Tokyo", "Berlin", "Madrid", "Vienna", "Dublin"]
GOODS = {
    "kitchen": ["apples", "lemons", "onions", "eggs"],
    "garage": ["hammers", "nails", "ladders", "drills"],
    "wardrobe": ["shirts", "socks", "hats", "coats"],
}


def _label(chance: random.Random) -> tuple[str, str]:
    """Copies two parts of an order, and sorts a third into a class."""
    name, city, shelf = chance.choice(NAMES), chance.choice(CITIES), chance.choice(list(GOODS))
    count, goods = chance.randint(2, 99), chance.choice(GOODS[shelf])
    return f"{name} from {city} ordered {count} {goods}.", f"{shelf} | {city} | {count}"


def orders(count: int, rule: Callable[[random.Random], tuple[str, str]] = _label) -> list[tuple[str, str]]:
    """Prompts, all different, and their answers."""
    chance, found = random.Random(0), {}
    while len(found) < count:
        found.update([rule(chance)])
    return list(found.items())
