"""The batcher with executors made of dictionaries, and links that deliver when the test says so.

A simulated layer hashes everything in its pages up to a token. So a wrong page, a missing or repeated
chunk or a stale write changes the output, as it would in a real model.
"""

from collections import defaultdict, deque
from itertools import count

from din.scheduling.batcher import Batcher
from din.scheduling.pages import PagePool
from din.scheduling.replica import Replica
from din.scheduling.request import Request, Scoring
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Score
from din.transport.steps import MAX_GUESSES, MAX_STEP_SEQUENCES, PAGE_TOKENS, pages_for

LAYERS = 4


def reference(prompt, length):
    return [*prompt, *outputs(prompt, length)[len(prompt) - 1 :]]


def outputs(prompt, length):
    """The last layer's value at each position: a score, and after the prompt the next token too."""
    tokens, states, values = list(prompt), [0] * LAYERS, []
    for position in range(length - 1):
        value = tokens[position]
        for layer in range(LAYERS):
            states[layer] += value * (position + 1)
            value = hash((layer, states[layer])) % 1009
        if position + 1 == len(tokens):
            tokens.append(value)
        values.append(value)
    return values


class FakeExecutor:
    def __init__(self, layers):
        self.layers, self.epoch, self.cache, self.kept = layers, 0, {}, {}

    def run(self, step, rows):
        pages, outputs = list(step.hops[0].pages), []
        for start, size, values in zip(step.starts, step.counts, rows, strict=True):
            table, pages = pages[: pages_for(start + size)], pages[pages_for(start + size) :]
            slots = [(table[i // PAGE_TOKENS], i % PAGE_TOKENS) for i in range(start + size)]
            if step.replay:
                outputs.append([self.kept.get(slot, -1) for slot in slots[start:]])
                continue
            for layer in self.layers.indices:
                state = sum(
                    self.cache.get((layer, slot), -1) * (i + 1) for i, slot in enumerate(slots[:start])
                )
                for i, value in enumerate(values):
                    self.cache[layer, slots[start + i]] = value
                    state += value * (start + i + 1)
                    values[i] = hash((layer, state)) % 1009
            self.kept.update(zip(slots[start:], values, strict=True))
            outputs.append(values)
        return outputs


class Oracle:
    """Knows the answer, but for every so many tokens."""

    def __init__(self, request, wrong_every):
        answer = reference(request.tokens, request.max_length + MAX_GUESSES)
        self.beliefs = [token + (i % wrong_every == 0) for i, token in enumerate(answer)]
        self.heard = len(request.tokens)

    def hear(self, token):
        self.heard += 1

    def guess(self, least_chance):
        return self.beliefs[self.heard : self.heard + MAX_GUESSES]


class Simulation:
    def __init__(self, *ranges, pages=100, idle_pages=0, **options):
        self.batcher = Batcher(LAYERS, **options)
        self.batchers = [self.batcher]
        self.executors = {}  # also those that were lost, which may still be running
        self.links = defaultdict(deque)  # by (sender, receiver)
        self.prompts = {}
        self.steps = []
        self._names = count()
        self._idle_pages = idle_pages
        self.replicas = [self.add(*layers, pages) for layers in ranges]

    def add(self, start, end, pages=100, batcher=None, site=""):
        name, layers = f"e{next(self._names)}", LayerRange(start, end)
        self.executors[name] = FakeExecutor(layers)
        (batcher or self.batcher).add_replica(
            replica := Replica(name, name, layers, 64, PagePool(pages, self._idle_pages), site)
        )
        return replica

    def submit(self, prompt_length, output, shared=0, wrong_every=None, tenant="", priority=0, scored=False):
        """The first `shared` tokens are those of all prompts. With `wrong_every` it has a guesser."""
        prompt = [i if i < shared else (len(self.prompts) + 1) * 7 + i for i in range(prompt_length)]
        request = Request(list(prompt), prompt_length + output, tenant=tenant, priority=priority)
        if scored:
            request.scoring = Scoring(1, 0)
        if wrong_every:
            request.guesser = Oracle(request, wrong_every)
        self.prompts[request] = prompt
        self.batcher.add(request)
        return request

    def schedule(self, term=0):
        """The term tells batchers apart."""
        steps = self.batchers[term].schedule()
        for step in steps:
            message = step.encode(term)
            tokens = iter(message.token_ids)
            rows = [[next(tokens, None) for _ in range(size)] for size in message.counts]
            self.links["scheduler", message.hops[0].address].append((message, rows))
        self.steps += steps
        return steps

    def busy_links(self):
        return [link for link, queue in self.links.items() if queue]

    def deliver(self, link):
        step, rows = self.links[link].popleft()
        if link[1] == "scheduler":
            assert len(step.draws) <= MAX_STEP_SEQUENCES
            values = [rows[draw.sequence][-1 - draw.behind] for draw in step.draws]
            scored = [
                value for value, draw in zip(values, step.draws, strict=True) if draw.HasField("alternatives")
            ]
            self.batchers[step.term].complete(step.id, values, [Score(logprob=value) for value in scored])
            return
        executor = self.executors[link[1]]
        if step.epoch >= executor.epoch:
            executor.epoch = step.epoch
            rows = executor.run(step, rows)
            self.ran(link[1], step)
            del step.hops[0]
            step.replay = False
            lane = ("urgent",) if step.urgent and step.hops and step.hops[0].far else ()
            self.links[link[1], step.hops[0].address if step.hops else "scheduler", *lane].append(
                (step, rows)
            )

    def ran(self, name, step):
        pass

    def run(self, until=lambda: False):
        """Each round, every link carries one message. Returns when nothing more can happen."""
        self.schedule()
        while not until() and (links := self.busy_links()):
            for link in links:
                self.deliver(link)
                self.schedule()

    def is_right(self, request):
        prompt, scores = self.prompts[request], request.scoring.scores if request.scoring else []
        if request.scoring and len(request.tokens) > len(prompt) and len(scores) != len(request.tokens) - 1:
            return False
        return request.tokens == reference(prompt, len(request.tokens)) and [
            score.logprob for score in scores
        ] == outputs(prompt, len(scores) + 1)

    def pages_used(self):
        return sum(
            replica.pool.size - replica.pool.free for each in self.batchers for replica in each.replicas
        )
