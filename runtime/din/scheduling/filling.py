"""Which tokens go into one step."""

import math

from din.scheduling.fairness import share_out
from din.scheduling.replica import FIXED_SHARE
from din.scheduling.request import Need, Request
from din.scheduling.speculation import Speculator, with_room
from din.scheduling.step import Entry, Path
from din.transport.steps import MAX_STEP_SEQUENCES, MAX_STEP_TOKENS, PAGE_TOKENS

# However cheap a token is, a guess with less chance than this is not sent.
LEAST_CHANCE = 0.25
# Of a full step, the time that a stage spends outside its layers.
OVERHEAD_SHARE = 1 / 32
# With this many full steps of context, a token's attention costs about as much as its products.
DOUBLING_STEPS = 20
# A step that is cut further would mostly be reading weights.
MOST_CUT = 4


def fill_step(
    members: list[tuple[Request, Need]], share: int, path: Path, is_awaited: bool, speculator: Speculator
) -> list[Entry]:
    """Decoding goes first, so that a long prompt holds nobody up. Prompts share the rest.

    `is_awaited` says that someone on these replicas waits for a token.
    """
    ready = [
        (request, need)
        for request, need in members
        if need.start < need.goal
        and request.allowed is not None
        and all(need.goal <= len(h.pages) * PAGE_TOKENS for h in need.holdings)
    ]
    decoding = [(request, need) for request, need in ready if need.goal - need.start == 1][:share]
    narrowest = min(path.replicas, key=lambda replica: replica.step_tokens)
    # A guess pays if its chance is above what it adds to the step, over what a sure token costs there.
    price = max(LEAST_CHANCE, 1 - 1 / narrowest.step_cost(len(decoding)))
    drawing = [request for request, need in decoding if need.goal == len(request.tokens)]
    can_wait = len(drawing) == min(share, len(ready)) and all(
        need.goal - need.start == 1 for _, need in ready
    )
    if (wishes := speculator.guess(drawing, price, can_wait) if drawing else {}) is None:
        return []
    entries, spare_draws = [], MAX_STEP_SEQUENCES - len(ready)
    for request, need in decoding:
        draws = need.goal == len(request.tokens)
        guesses = with_room(request, wishes[request][: max(0, spare_draws)]) if request in wishes else []
        entries.append(Entry(request, need, 1 + len(guesses), draws, guesses))
        spare_draws -= len(guesses)

    prompts = [(request, need) for request, need in ready if need.goal - need.start > 1]
    size = _step_size(narrowest.step_tokens, len(path.replicas), sum(need.goal for _, need in prompts))
    if prompts and is_awaited:
        # A step deep in a long prompt is to take no longer than others.
        depth = max(need.start for _, need in prompts) // (DOUBLING_STEPS * narrowest.step_tokens)
        size //= min(MOST_CUT, 1 + depth)
    used = sum(entry.tokens for entry in entries)
    budget = min(max(size - used, size // 2), MAX_STEP_TOKENS - used)
    shares = (
        share_out({request: need.goal - need.start for request, need in prompts}, budget) if prompts else {}
    )
    for request, need in prompts:
        if tokens := shares.get(request):
            scored = request.to_score(need.start, need.start + tokens)
            if len(scored) > spare_draws:  # each takes a row of logits, and the request has one of its own
                scored = scored[: spare_draws + 1]
                tokens = scored.stop - need.start
            spare_draws = max(0, spare_draws - len(scored))
            entries.append(
                Entry(request, need, tokens, need.start + tokens == len(request.tokens), (), scored)
            )
    return entries


def _step_size(most: int, stages: int, prompt_tokens: int) -> int:
    """Later stages are idle during the first step, and each step has an overhead. Their sum is least here."""
    if stages == 1:
        return most
    unit, best = (
        math.ceil(FIXED_SHARE * most),
        math.sqrt(prompt_tokens * OVERHEAD_SHARE * most / (stages - 1)),
    )
    return min(most, max(most // 2, unit * math.ceil(best / unit)))
