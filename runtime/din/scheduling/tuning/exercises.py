"""Cuts an update's examples into micro-batches, so that all stages have work."""

from collections.abc import Sequence

from din.scheduling.tuning.course import Example
from din.transport.din_pb2 import Exercise, Labels, Text

# With fewer tokens, reading the weights costs more than keeping another stage busy gains.
FEWEST_TOKENS = 24
MOST_TOKENS = 512  # unless one example has more
EXERCISES_PER_STAGE = 2


def cut(batch: Sequence[Example], stages: int, sitting: int, update: int) -> list[tuple[Text, Labels]]:
    total = sum(len(example.tokens) for example in batch)
    even = total / (EXERCISES_PER_STAGE * stages) if stages > 1 else total
    groups: list[list[Example]] = [[]]
    size = 0
    for example in batch:
        length = len(example.tokens)
        if size and (size + length > MOST_TOKENS or size + length / 2 > max(even, FEWEST_TOKENS)):
            groups.append([])
            size = 0
        groups[-1].append(example)
        size += length
    learned = sum(len(answer) for example in batch for answer in example.answers)
    return [
        _pack(group, Exercise(sitting=sitting, update=update, number=number, of=len(groups)), learned)
        for number, group in enumerate(groups)
    ]


def _pack(examples: Sequence[Example], exercise: Exercise, learned: int) -> tuple[Text, Labels]:
    text, labels = Text(exercise=exercise), Labels(number=exercise.number, total=learned)
    for tokens, answers in examples:
        start = len(text.tokens)
        for answer in answers:
            labels.rows.extend(range(start + answer.start - 1, start + answer.stop - 1))
            labels.tokens.extend(tokens[answer.start : answer.stop])
        # Nothing is predicted from the last token that is learned, or from any after it.
        text.exercise.counts.append(count := max(answer.stop for answer in answers if answer) - 1)
        text.tokens.extend(tokens[:count])
    return text, labels
