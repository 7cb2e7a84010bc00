"""Continuous batching over a pipeline. Holds no tensor, does no I/O and reads no clock."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count, islice

from din.scheduling.fairness import displaced_by, in_turn, last_in_turn
from din.scheduling.filling import fill_step
from din.scheduling.flight import InFlight
from din.scheduling.hooks import Hooks
from din.scheduling.micro_batches import depth_of
from din.scheduling.replica import Holding, Replica
from din.scheduling.request import Ending, Need, Request
from din.scheduling.router import Preferences, Router
from din.scheduling.routes import cheapest_route, longest_request
from din.scheduling.speculation import Guessing
from din.scheduling.step import Entry, Path, Step
from din.transport.din_pb2 import Score
from din.transport.steps import INVALID_TOKEN, PAGE_TOKENS, pages_for

OVERFLOW = "the model's output overflowed; try a wider dtype"


class Batcher:
    def __init__(self, layer_count: int, preferences: Preferences | None = None) -> None:
        self.layer_count = layer_count
        self.replicas: list[Replica] = []
        self.longest = 0  # the most tokens that one request may have; 0 while there is no route
        self.requests: dict[Request, int] = {}  # unfinished and numbered, oldest first
        self.running: set[Request] = set()  # those with a whole route
        self.in_flight = InFlight()
        self.epoch = 0
        self.preemptions = 0
        self.guessing = Guessing(self.in_flight)
        self.hooks = Hooks()
        self._preferences = preferences or Preferences()
        self._router = Router(layer_count, self._preferences)
        self._has_sites = False
        self._numbers = count()
        self._residents: dict[Replica, set[Request]] = {}
        # Only requests on these are looked at, so that a step's cost does not grow with the network.
        self._stirred: set[Replica] = set()
        self._cramped: set[Request] = set()  # they wait for pages that a step in flight still names
        self._turns = count(1)
        self._last_turns: dict[str, int] = {}  # by tenant

    def add_replica(self, replica: Replica) -> None:
        self.replicas.append(replica)
        self._residents[replica] = set()
        self._has_sites |= bool(replica.site)
        self._router.add(replica)
        self.longest = longest_request(self.replicas, self.layer_count)
        self.reroute_avoided()
        # Those that are only queued choose again, or it would relieve none but later ones.
        for request in [r for r in self.running if not (r.began or r.holds)]:
            self._keep_only(request, [])

    def remove_replica(self, replica: Replica) -> None:
        """Its requests keep their KV on the other stages, and wait for a replica to fill the gap."""
        self.replicas.remove(replica)
        self.longest = longest_request(self.replicas, self.layer_count)
        self.abandon_steps()
        for request in self._oldest_first(self._residents[replica]):
            self._keep_only(request, [h for h in request.route if h.replica is not replica])
        del self._residents[replica]
        self._router.remove(replica)

    def reroute_avoided(self) -> None:
        """Moves requests off avoided replicas, where their layers are held by others."""
        avoided = sum(replica.avoided for replica in self.replicas)
        best = (
            cheapest_route(self.replicas, self.layer_count, lambda replica: replica.avoided)
            if avoided
            else None
        )
        fewest = sum(replica.avoided for replica in best or ())
        movers = [r for r in self.running if sum(h.replica.avoided for h in r.route) > fewest]
        if movers:
            self.abandon_steps()
            self.running.difference_update(movers)
            self._cramped.difference_update(movers)

    def add(self, request: Request) -> None:
        self.requests[request] = next(self._numbers)

    def finish(self, request: Request, ending: Ending, error: str = "") -> None:
        request.ending, request.error = ending, error
        self._keep_only(request, [])
        del self.requests[request]

    def stir(self, request: Request) -> None:
        """It may be ready for a step."""
        self._stir(_replicas(request.route))

    def resume(self, request: Request, hold: object = None) -> None:
        """Lifts a hold. After the last, the request goes on from whatever KV it has."""
        request.holds.discard(hold)
        if request in self.running and not request.holds:
            request.give_up_bare_pages()
            request.reuse_pages()
            self.stir(request)
            self._grow(request)

    def schedule(self) -> list[Step]:
        """The steps to send now."""
        self.hooks.scheduling()
        for request in self._stirred_requests():
            if request in self.running:  # unless an earlier one took its pages
                self._grow(request)
        if not self._cramped:
            self._admit()
        paths = self._ready_by_path()
        steps = []
        for path in sorted(paths, key=lambda path: not path.urgent):
            members = paths[path]
            decoders = sum(need.is_decoding for _, need in members)
            is_awaited = bool(decoders) or path._replace(urgent=True) in paths
            busy, for_links = self.in_flight.on_path, self._preferences.micro_batches
            depth = depth_of(path, len(members), decoders, is_awaited, busy, for_links)
            share = math.ceil(len(members) / depth)
            # Where nobody waits for a token, one more hides the trip through the scheduler.
            for _ in range(depth + (not is_awaited) - busy[path]):
                if not (entries := fill_step(members, share, path, is_awaited, self.guessing.speculator)):
                    break
                steps.append(self._launch(path, entries))
                members = [(request, request.need()) for request, _ in members]
            while len(members) == 1 and (entries := self.guessing.follow_up(members[0][0], path)):
                steps.append(self._launch(path, entries))
        return steps

    def complete(self, step_id: int, tokens: Sequence[int], scores: Iterable[Score] = ()) -> list[Request]:
        """Takes a step's result, and returns the requests that got a token or ended."""
        if self.in_flight.has_overtaken(step_id):
            self.abandon_steps()
        drawn, scores, changed = iter(tokens), iter(scores), []
        for entry in self._land(step_id):
            own = list(islice(drawn, entry.results))
            own_scores = list(islice(scores, entry.results)) if entry.request.scoring else []
            if entry.need.holdings[0].released:  # it was cancelled or preempted meanwhile
                continue
            self._take(entry, own or [INVALID_TOKEN] * entry.results, own_scores)
            if entry.draws or entry.request.ending:
                changed.append(entry.request)
        return changed

    def fail(self, step_id: int, error: str) -> list[Request]:
        """Ends the requests of a step that an executor could not run, and returns them."""
        failed = [entry.request for entry in self._land(step_id) if not entry.need.holdings[0].released]
        for request in failed:
            self.finish(request, Ending.FAILED, error)
        return failed

    def abandon_steps(self) -> None:
        """Gives up on all that is in flight, which will be sent again.

        Its pages may be reused at once: an executor that has seen the new epoch drops the old one's steps.
        """
        self.epoch += 1
        for step_id in list(self.in_flight):
            for entry in self._land(step_id):
                entry.request.ahead = 0
        self.hooks.abandoned()

    def withdraw(self, request: Request) -> None:
        """Any of its pages may be the one that holds a NaN, and others may have copies."""
        for replica in self.replicas:
            replica.pool.withdraw(request.page_names)

    def longest_welcome(self, without: Callable[[Replica], bool] = lambda _: False) -> int:
        """As `longest`, on replicas that are not avoided."""
        others = (each for each in self.replicas if not (each.avoided or without(each)))
        return longest_request(others, self.layer_count)

    def can_do_without(self, replica: Replica) -> bool:
        return self.longest_welcome(without=lambda each: each is replica) > 0

    def _take(self, entry: Entry, drawn: list[int], scores: list[Score]) -> None:
        """A draw counts only if every guess before it was right."""
        request, ending, right = entry.request, None, 0
        known, given = len(request.tokens), len(entry.scored)
        for token in [INVALID_TOKEN] if INVALID_TOKEN in drawn[:given] else drawn[given:]:
            ending = Ending.FAILED if token == INVALID_TOKEN else request.append(token)
            if ending or token not in entry.guesses[right : right + 1]:
                break
            right += 1
        if request.scoring:
            request.scoring.scores += scores[: given + len(request.tokens) - known]
        computed = entry.end - len(entry.guesses) + right
        request.ahead -= entry.tokens
        self.guessing.judge(entry, right)
        request.furthest = max(request.furthest, computed)
        for holding in entry.need.holdings:
            holding.advance(computed, request.page_names)
            holding.replica.computed_tokens += entry.tokens
        if ending is Ending.FAILED:
            self.withdraw(request)
            self.hooks.overflowed(request)
        if ending:
            self.finish(request, ending, OVERFLOW if ending is Ending.FAILED else "")

    def _ready_by_path(self) -> dict[Path, list[tuple[Request, Need]]]:
        paths: dict[Path, list[tuple[Request, Need]]] = defaultdict(list)
        for request in self._stirred_requests():
            if not request.holds:
                need = request.need()
                # Requests that came together can share what the first of them has computed since.
                if not request.ahead and need.goal - need.start > PAGE_TOKENS:
                    request.reuse_pages()
                    need = request.need()
                replicas = tuple(holding.replica for holding in need.hops)
                urgent = self._has_sites and need.is_decoding and len({each.site for each in replicas}) > 1
                paths[Path(replicas, need.source is not None, urgent)].append((request, need))
        self._stirred.clear()
        return paths

    def _launch(self, path: Path, entries: list[Entry]) -> Step:
        self.hooks.launching(step := self.in_flight.launch(self.epoch, path, entries))
        return step

    def _land(self, step_id: int) -> list[Entry]:
        if (step := self.in_flight.get(step_id)) is None:
            return []
        self._stir(step.path.replicas)
        return self.in_flight.land(step)

    def _keep_only(self, request: Request, kept: list[Holding]) -> None:
        self.stir(request)  # those beside it get larger shares
        for holding in request.route:
            if holding not in kept:
                self.hooks.leaving(request, holding)
                self._residents[holding.replica].remove(request)
                holding.release()
        for holding in kept:
            self._residents[holding.replica].add(request)
        request.route, request.ahead = kept, 0
        self.running.discard(request)
        self._cramped.discard(request)

    def _stir(self, replicas: Sequence[Replica]) -> None:
        self._stirred.update(replicas)
        self._router.note_change(replicas)

    def _stirred_requests(self) -> list[Request]:
        near = self._cramped.union(*(self._residents.get(replica, ()) for replica in self._stirred))
        return self._oldest_first(near & self.running)

    def _oldest_first(self, requests: Iterable[Request]) -> list[Request]:
        return sorted(requests, key=self.requests.__getitem__)

    def _grow(self, request: Request) -> None:
        """Gives it pages for its newest token, from those whose turn is later if need be."""
        wanted = pages_for(len(request.tokens))
        self._cramped.discard(request)
        for holding in request.route:
            if (missing := wanted - len(holding.pages)) <= 0:
                continue
            pool = holding.replica.pool
            while pool.free + pool.returning < missing:
                self._preempt(victim := last_in_turn(self._oldest_first(self._residents[holding.replica])))
                if victim is request:
                    return
            if missing > pool.free:
                self._cramped.add(request)
            else:
                holding.pages += pool.take(missing)
                self._stir([holding.replica])

    def _preempt(self, request: Request) -> None:
        self.preemptions += 1
        self._keep_only(request, [])

    def _admit(self) -> None:
        """Routes waiting requests in turn, until one finds no room."""
        if len(self.running) == len(self.requests):
            return
        waiting = self._oldest_first(self.requests.keys() - self.running)
        waiting = [request for request in waiting if len(request.tokens) <= self.longest]
        for request in in_turn(waiting, self.running, self._last_turns):
            while not self._route(request):
                if not (victim := self._in_the_way_of(request)):
                    return
                self._preempt(victim)

    def _in_the_way_of(self, request: Request) -> Request | None:
        if not self.running and not self.in_flight:
            # What other requests kept through a loss must not lock this one out.
            return next((r for r in reversed(self.requests) if r.route), None)
        if any(replica.pool.returning for replica in self.replicas):
            return None
        return displaced_by(request, [r for r in self.requests if r in self.running])

    def _routes_through(self, replica: Replica) -> list[list[Replica]]:
        requests = self._oldest_first(self._residents[replica] & self.running)
        return list(map(list, dict.fromkeys(tuple(_replicas(request.route)) for request in requests)))

    def _route(self, request: Request) -> bool:
        if (chain := self._router.choose(request, self._routes_through)) is None:
            return False
        kept = {holding.replica: holding for holding in request.route}
        turn = self._last_turns[request.tenant] = next(self._turns)
        for replica in chain:
            replica.last_routed = turn
        self._keep_only(request, [kept.get(replica) or Holding(replica) for replica in chain])
        request.reuse_pages()
        self.running.add(request)
        self.stir(request)
        self._grow(request)
        if request in self.running:
            self.hooks.routed(request)
            self.resume(request)
        return True


def _replicas(route: Iterable[Holding]) -> list[Replica]:
    return [holding.replica for holding in route]
