"""A check is a function from facts to notes. It is named after its topic, and may have nothing to say."""

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple


class Outcome(StrEnum):
    OK = "ok"
    WARNING = "warning"  # it works, but worse than it could
    PROBLEM = "problem"
    UNCHECKED = "unchecked"


class Note(NamedTuple):
    outcome: Outcome
    message: str
    advice: str


class Finding(NamedTuple):
    subject: str
    check: str
    outcome: Outcome
    message: str
    advice: str


class Unknown(Exception):
    """Stands for a fact that could not be had. A check that needs it is reported as not made."""

    def __init__(self, why: str, advice: str) -> None:
        super().__init__(why)
        self.advice = advice


Notes = Iterator[Note]


def ok(message: str) -> Note:
    return Note(Outcome.OK, message, "")


def warning(message: str, advice: str) -> Note:
    return Note(Outcome.WARNING, message, advice)


def problem(message: str, advice: str) -> Note:
    return Note(Outcome.PROBLEM, message, advice)


def known[T](fact: T | Unknown) -> T:
    if isinstance(fact, Unknown):
        raise fact
    return fact


def examine[F](subject: str, facts: F, checks: Iterable[Callable[[F], Notes]]) -> Iterator[Finding]:
    for check in checks:
        name = check.__name__.replace("_", "-")
        try:
            for note in check(facts):
                yield Finding(subject, name, *note)
        except Unknown as lack:
            yield Finding(subject, name, Outcome.UNCHECKED, str(lack), lack.advice)


def some(names: Iterable[str], most: int = 6) -> str:
    """A list that stays readable in a large cluster."""
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")
