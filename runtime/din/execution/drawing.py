"""What the last stage makes of its logits: tokens and their scores."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from din.execution.batch import BadInput, Batch, Integers
from din.execution.sampling import sample
from din.execution.steering import steer
from din.execution.transfers import to_device
from din.transport.din_pb2 import Draw, Score
from din.transport.steps import INVALID_TOKEN, MAX_STEP_SEQUENCES


def drawn_rows(draws: Sequence[Draw], batch: Batch) -> Integers:
    """For each draw, the token of the batch that it follows."""
    if len(draws) > MAX_STEP_SEQUENCES:
        raise BadInput(f"a step has {len(draws)} draws, and the limit is {MAX_STEP_SEQUENCES}")
    places, counts = [(draw.sequence, draw.behind) for draw in draws], batch.counts.tolist()
    if not all(0 <= sequence < len(counts) and 0 <= behind < counts[sequence] for sequence, behind in places):
        raise BadInput("a draw follows a token that is not in its step")
    sequences, behind = np.array(places).T
    rows: Integers = batch.last_rows[sequences] - behind
    return rows


@torch.inference_mode()
def draw_tokens(
    logits: Tensor, draws: Sequence[Draw], positions: Sequence[int]
) -> tuple[list[int], list[Score]]:
    """The logits may be overwritten."""
    logits = logits.float().contiguous()
    scored = [row for row, draw in enumerate(draws) if draw.HasField("alternatives")]
    if any(max(draws[row].alternatives - 1, draws[row].given) >= logits.shape[1] for row in scored):
        raise BadInput("a draw asks for a score outside the vocabulary")
    logprobs = _pick(logits, scored).log_softmax(dim=1) if scored else None
    steer(logits, draws)
    tokens = sample(logits, draws, positions)
    if logprobs is None:
        return tokens, []
    for row in scored:
        if draws[row].HasField("given") and tokens[row] != INVALID_TOKEN:
            tokens[row] = draws[row].given
    is_steered = any(draws[row].HasField("steering") for row in scored)
    likeliest = (_pick(logits, scored).log_softmax(dim=1) if is_steered else logprobs).amax(dim=1)
    return tokens, _scores(
        logprobs, likeliest, [tokens[row] for row in scored], [draws[row].alternatives for row in scored]
    )


def _pick(logits: Tensor, rows: list[int]) -> Tensor:
    return logits if len(rows) == len(logits) else logits[to_device(torch.tensor(rows), logits.device)]


def _scores(logprobs: Tensor, likeliest: Tensor, tokens: list[int], counts: list[int]) -> list[Score]:
    own = logprobs.gather(1, to_device(torch.tensor(tokens).clamp(min=0), logprobs.device)[:, None])
    top = logprobs.topk(max(counts))
    pairs = torch.stack([own[:, 0], likeliest], dim=1).tolist()
    rows = zip(pairs, top.indices.tolist(), top.values.tolist(), counts, strict=True)
    return [
        Score(logprob=logprob, likeliest=best, top_tokens=others[:count], top_logprobs=theirs[:count])
        for (logprob, best), others, theirs, count in rows
    ]
