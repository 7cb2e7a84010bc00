"""One machine's executors: what the operator does for a cluster. Starts, watches and replaces them."""

import asyncio
import itertools
import signal
import socket
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from typing import Any

from din.cli.child import Child
from din.cli.children import ANSWER_SECONDS, PREPARING_SECONDS, Children, supervised
from din.cli.seats import ORDER_TAKEN, STANDING_BY, Order
from din.cli.supervisor import Lookout
from din.errors import DinError
from din.planner.roles import common_device
from din.spec.resources import NetworkSpec
from din.transport.channels import join_address, reserve_port
from din.transport.description import Description

# An executor that was put out by mistake registers again within this time, and keeps its weights.
RETURN_SECONDS = 1.0
FAR_RETURN_SECONDS = 5.0  # at another site than the scheduler, after a cut
# One that a scheduler has not heard of for this long is lost too. It may have frozen under the one before.
UNHEARD_SECONDS = 30.0
MAX_BACKOFF_SECONDS = 30.0
# The only holder of its layers keeps getting requests. When it has gone, others take the layers over.
DRAIN_SECONDS = 60.0
# The next spare waits this long, to leave the cores to the recovery or the first request.
SPARE_DELAY_SECONDS = 1.0

# The orders for those of an executor's ranks that are on this machine. They are replaced together.
Orders = tuple[Order, ...]


class Crew:
    def __init__(
        self,
        spec: NetworkSpec,
        tasks: asyncio.TaskGroup,
        children: Children,
        lookout: Lookout,
        say: Callable[[str], None],
    ) -> None:
        self.spec = spec
        self.device = common_device(spec)  # what its spares look for
        self.revision = spec.model.revision
        self.spares: list[Child] = []
        self.patient = False  # until it is, an executor that never gets ready ends this program
        self.offer_port: Callable[[str], AbstractContextManager[int]] = lambda _: nullcontext(0)
        self._tasks = tasks
        self._children = children
        self._lookout = lookout
        self._say = say
        self._seats: dict[Orders, asyncio.Task[None]] = {}
        self._retired: dict[Orders, list[asyncio.Task[None]]] = {}  # while they drain
        self._working: set[Child] = set()
        self._meeting_places: dict[str, socket.socket] = {}
        self._names: set[str] = set()
        self._draining = False

    async def add_spare(self) -> Child:
        self.spares.append(spare := await self._start_executor())
        spare.ended.add_done_callback(lambda _: self._lookout.look_again())
        return spare

    async def keep_spares(self) -> None:
        """A replacement then has only its weights to load."""

        def are_too_few() -> bool:
            return sum(not spare.ended.done() for spare in self.spares) < max(
                map(len, self._seats), default=1
            )

        while True:
            await self._lookout.until(lambda seen: not seen.missing and are_too_few())
            await asyncio.sleep(SPARE_DELAY_SECONDS)
            while are_too_few():
                await self.add_spare()

    def assign(self, executors: Sequence[Orders], drain: bool = False) -> None:
        """Those whose orders are as before go on. The others end, before the new ones need their memory.

        With `drain`, they first let their requests end or move, and only their own seats wait for that.
        """
        ending = {orders: self._seats.pop(orders) for orders in list(self._seats) if orders not in executors}
        for orders, task in ending.items():
            task.cancel()
            if drain:
                self._retired.setdefault(orders, []).append(task)
                task.add_done_callback(self._retired[orders].remove)
        for orders in executors:
            if orders not in self._seats:
                before = list(self._retired.get(orders, []) if drain else ending.values())
                self._seats[orders] = self._tasks.create_task(self._keep_seated(orders, before))

    def rendezvous(self, leader: Order) -> str:
        """Where this rank 0 listens, and each that replaces it, so that ranks elsewhere can keep calling."""
        if leader.node_id not in self._meeting_places:
            self._meeting_places[leader.node_id] = reserve_port(leader.host)
        return join_address(leader.host, self._meeting_places[leader.node_id].getsockname()[1])

    async def drain(self) -> None:
        """Returns when the executors' requests have ended or moved, or they have had their time."""
        self._draining = True
        for child in self._working:
            child.send_signal(signal.SIGTERM)
        await _exit_in_time(list(self._working))

    async def _start_executor(self) -> Child:
        spec = self.spec
        options = {"device": self.device, "revision": self.revision, "dtype": spec.dtype}
        command = supervised("executor", spec.model.source, options | {"quantize": spec.quantization})
        return await self._children.fork("spare", command)

    async def _take_spare(self) -> Child:
        self.spares = [spare for spare in self.spares if not spare.ended.done()]
        return self.spares.pop(0) if self.spares else await self._start_executor()

    async def _keep_seated(self, orders: Orders, predecessors: list[asyncio.Task[None]]) -> None:
        if predecessors:
            await asyncio.wait(predecessors)
        # Ranks that span machines also fail when another machine does.
        backoff, proven = 0.0, len(orders) < orders[0].rank.of
        for name in self._fresh_names(orders[0].node_id):
            if self._draining:
                return
            ready = asyncio.create_task(self._until_ready(name))
            try:
                reason, failed = await self._run(orders, name)
                proven |= ready.done()
            finally:
                ready.cancel()
            if self._draining:
                return
            if not (proven or self.patient):
                raise DinError(reason)
            # One that stops by itself will do so again; one that was killed is replaced at once.
            backoff = min(MAX_BACKOFF_SECONDS, 2 * backoff or 1) if failed else 0
            self._say(f"{reason}; replacing it" + (f" in {backoff:.0f} s" if backoff else ""))
            await asyncio.sleep(backoff)

    def _fresh_names(self, first: str) -> Iterator[str]:
        """The scheduler remembers the names of those that were lost."""
        for count in itertools.count():
            if (name := f"{first}-{count}" if count else first) not in self._names:
                self._names.add(name)
                yield name

    async def _run(self, orders: Orders, name: str) -> tuple[str, bool]:
        """Returns why the executor has gone, and whether it failed by itself."""
        first, ranks, ports = orders[0], [], ExitStack()
        rendezvous = (
            self.rendezvous(first) if first.rank.number == 0 < first.rank.of - 1 else first.rendezvous
        )
        try:
            for order in orders:
                ranks.append(child := await self._take_spare())
                child.name = f"{name}/rank{order.rank.number}" if order.rank.number else name
                port = ports.enter_context(self.offer_port(order.host))
                told = order.model_copy(
                    update={"node_id": child.name, "port": port, "rendezvous": rendezvous}
                )
                child.write_line(told.model_dump_json())
                self._working.add(child)
            self._lookout.look_again()  # there is a spare fewer
            return await self._until_gone(ranks, name, first.site)
        except asyncio.CancelledError:
            if asyncio.current_task() in self._retired.get(orders, []):
                await self._retire(ranks, name)
            raise
        finally:
            ports.close()
            self._working.difference_update(ranks)
            for rank in ranks:
                rank.kill()
            await asyncio.gather(*(rank.exited.wait() for rank in ranks))

    async def _retire(self, ranks: list[Child], name: str) -> None:
        """It is not cut short while it serves: requests may have come again, and have no other."""
        for rank in ranks:
            rank.send_signal(signal.SIGTERM)
        while not await _exit_in_time(ranks):
            if not (self._lookout.latest and _is_ready(self._lookout.latest, name)):
                return

    async def _until_gone(self, ranks: list[Child], name: str, site: str) -> tuple[str, bool]:
        seconds = RETURN_SECONDS if site == self.spec.scheduler_site else FAR_RETURN_SECONDS
        signs = [self._until_lost({rank.name for rank in ranks}, seconds), self._until_unheard(name)]
        watches: list[Coroutine[Any, Any, str]] = [*signs, *map(_until_frozen, ranks)]
        verdicts = [asyncio.create_task(watch) for watch in watches]
        try:
            await asyncio.wait(
                [*(rank.ended for rank in ranks), *verdicts], return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            for verdict in verdicts:
                verdict.cancel()
        # The others fail in the wake of one that is killed.
        ended = [rank for rank in ranks if rank.status is not None]
        if first := min(ended, key=lambda rank: rank.status or 0, default=None):
            return await asyncio.shield(first.ended), (first.status or 0) > 0
        return next(verdict.result() for verdict in verdicts if verdict.done()), False

    async def _until_ready(self, name: str) -> None:
        await self._lookout.until(lambda seen: _is_ready(seen, name))

    async def _until_lost(self, names: set[str], seconds: float) -> str:
        lost = (await self._lookout.until_lasting(lambda seen: names & seen.lost.keys(), seconds)).lost
        return "; ".join(f"{name} is lost: {lost[name]}" for name in sorted(names & lost.keys()))

    async def _until_unheard(self, name: str) -> str:
        def is_unheard(seen: Description) -> bool:
            return seen.profile is not None and all(each.node_id != name for each in seen.executors)

        await self._until_ready(name)
        await self._lookout.until_lasting(is_unheard, UNHEARD_SECONDS)
        return f"{name} is lost: it has not come back to the scheduler"


def _is_ready(seen: Description, name: str) -> bool:
    return any(each.ready for each in seen.executors if each.node_id == name)


async def _exit_in_time(children: list[Child]) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(child.exited.wait() for child in children)), DRAIN_SECONDS)
    return all(child.exited.is_set() for child in children)


async def _until_frozen(spare: Child) -> str:
    """Never returns if it takes its order, or ends."""
    try:
        with suppress(DinError):
            await asyncio.wait_for(spare.read_after(STANDING_BY), PREPARING_SECONDS)
            await asyncio.wait_for(spare.read_after(ORDER_TAKEN), ANSWER_SECONDS)
    except TimeoutError:
        return f"{spare.name} does not take its order"
    return await asyncio.Future[str]()
