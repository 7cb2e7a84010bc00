"""Cuts an update's examples into micro-batches, so that all stages have work.

The tokens with which all of a micro-batch's examples begin are its stem, and are computed once.
"""

from collections.abc import Sequence
from itertools import takewhile

from din.scheduling.tuning.course import Example
from din.transport.din_pb2 import Exercise, Labels, Text
from din.transport.steps import MAX_EXERCISE_TOKENS

FIXED_TOKENS = 16  # reading the weights takes about as long as computing so many
MOST_TOKENS = 512  # after the stem, unless one example has more


def cut(batch: Sequence[Example], stages: int, sitting: int, update: int) -> list[tuple[Text, Labels]]:
    stem = _stem(batch)
    lengths = [_needed(example) - stem for example in batch]
    total, most = sum(lengths), min(MOST_TOKENS, MAX_EXERCISE_TOKENS - stem)
    # The time through a pipeline, for each number of micro-batches.
    count = min(range(1, len(batch) + 1), key=lambda n: (n + stages - 1) * (FIXED_TOKENS + stem + total / n))
    groups: list[list[Example]] = [[]]
    size = 0
    for example, length in zip(batch, lengths, strict=True):
        is_full = size + length / 2 > total / count or count == len(batch)
        if size and (is_full or size + length > most):
            groups.append([])
            size = 0
        groups[-1].append(example)
        size += length
    learned = sum(len(answer) for example in batch for answer in example.answers)
    return [
        _pack(group, Exercise(sitting=sitting, update=update, number=number, of=len(groups)), learned)
        for number, group in enumerate(groups)
    ]


def _needed(example: Example) -> int:
    """Nothing is predicted from the last token that is learned, or from any after it."""
    return max(answer.stop for answer in example.answers if answer) - 1


def _stem(examples: Sequence[Example]) -> int:
    """It ends before the first row that has a label, so that each such row is one example's."""
    most = min(answer.start for example in examples for answer in example.answers if answer) - 1
    columns = zip(*(example.tokens[:most] for example in examples), strict=True)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def _pack(examples: Sequence[Example], exercise: Exercise, learned: int) -> tuple[Text, Labels]:
    text, labels = Text(exercise=exercise), Labels(number=exercise.number, total=learned)
    if stem := _stem(examples) if examples[1:] else 0:
        text.exercise.has_stem = True
        text.exercise.counts.append(stem)
        text.tokens.extend(examples[0].tokens[:stem])
    for example in examples:
        offset = len(text.tokens) - stem - 1  # from a token's position to the row that predicts it
        for answer in example.answers:
            labels.rows.extend(range(offset + answer.start, offset + answer.stop))
            labels.tokens.extend(example.tokens[answer.start : answer.stop])
        text.tokens.extend(own := example.tokens[stem : _needed(example)])
        text.exercise.counts.append(len(own))
    return text, labels
