"""`din serve`: what the operator does for a cluster, for one machine. Starts, watches and replaces."""

import asyncio
import itertools
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress

from pydantic import TypeAdapter

from din import machine
from din.cli.children import Child, Children
from din.cli.display import Display
from din.cli.seats import RENDEZVOUS_PREFIX, Order, seat_executors
from din.errors import DinError
from din.planner.split import Wishes
from din.spec.machines import Gpus, MachineSpec
from din.spec.resilience import Resilience
from din.spec.resources import NetworkSpec
from din.transport.description import Description, watch

# An executor that was put out by mistake registers again within this time, and keeps its weights.
RETURN_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 30.0
# The next spare's imports wait this long, to leave the cores to the recovery or the first request.
SPARE_DELAY_SECONDS = 1.0


def serve_locally(spec: NetworkSpec, name: str | None, host: str, port: int) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    asyncio.run(Supervisor(spec, name, host, port).run())


class Supervisor:
    def __init__(self, spec: NetworkSpec, name: str | None, host: str, port: int) -> None:
        self._spec = spec
        self._display = Display()
        self._children = Children(self._display.say)
        self._scheduler_options: dict[str, object] = {
            "name": name,
            "host": host,
            "port": port,
            "grpc-port": 0,
            "transport": spec.transport,
            "resilience": spec.model_dump_json(include=set(Resilience.model_fields), by_alias=True),
        }
        self._revision = spec.model.revision
        self._generated_key = ""
        self._spares: list[Child] = []
        self._description: Description | None = None
        self._changed = asyncio.Condition()
        self._started = False

    async def run(self) -> None:
        """Until a signal asks it to stop."""
        work = asyncio.create_task(self._supervise())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, work.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await work
        except* DinError as errors:
            raise errors.exceptions[0] from None
        finally:
            self._display.close()
            await self._children.end_all()

    async def _supervise(self) -> None:
        spec, memory = self._spec, machine.usable_memory()
        scheduler, url, address = await self._start_scheduler()
        self._display.open(spec.model.source)
        # These import while the scheduler reads the model. Any more wait until the plan is known to fit.
        for _ in range(
            min(sum(Wishes.of(spec).copies) * (spec.tensor_parallel or 1), 1 + machine.core_quota())
        ):
            self._spares.append(await self._start_executor())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_scheduler(scheduler, address))
            opened = await self._until(lambda seen: bool(seen.profile or seen.model_error))
            if opened.profile is None:
                raise DinError(opened.model_error)
            self._revision = opened.profile.revision
            gpus = TypeAdapter(Gpus | None).validate_json(await self._spares[0].read_line())
            here = MachineSpec(name="this machine", memory=str(memory), gpus=gpus)
            orders = seat_executors(spec, opened.profile, address, here)
            for order in orders:
                tasks.create_task(self._keep_seated(order))
            await self._until(lambda seen: sum(executor.ready for executor in seen.executors) >= len(orders))
            self._started = True
            self._display.close()
            if self._generated_key:
                print(f"API key: {self._generated_key}")
            print(f"Serving {spec.model.source} at {url}/v1 (gRPC on {address})", flush=True)
            await self._keep_spares(max(map(len, orders)))

    async def _start_scheduler(self) -> tuple[Child, str, str]:
        environment = {"DIN_API_KEY": self._generated_key} if self._generated_key else None
        child = await self._children.start(
            "scheduler", self._command("scheduler", self._scheduler_options), environment
        )
        url, address = re.findall(r" on ([^ ,]+)", await child.read_line())
        self._generated_key = (await child.read_line()).removeprefix("API key: ") or self._generated_key
        # A scheduler that is started again must be where its executors and callers look for it.
        self._scheduler_options |= {"port": url.rpartition(":")[2], "grpc-port": address.rpartition(":")[2]}
        return child, url, address

    async def _start_executor(self) -> Child:
        return await self._children.start("spare", self._command("executor", {"device": self._spec.device}))

    def _command(self, command: str, options: dict[str, object]) -> list[str]:
        options = options | {"revision": self._revision, "dtype": self._spec.dtype}
        given = [f"--{option}={value}" for option, value in options.items() if value is not None]
        return [command, "--supervised", *given, "--", self._spec.model.source]

    async def _keep_scheduler(self, child: Child, address: str) -> None:
        while True:
            while not child.ended.done():
                async for description in watch(address):
                    await self._see(description)
                await asyncio.wait([child.ended], timeout=0.05)
            if not self._started:
                raise DinError(child.ended.result())
            self._display.say(f"{child.ended.result()}; starting it again")
            child, _, _ = await self._start_scheduler()

    async def _keep_seated(self, orders: list[Order]) -> None:
        """One executor, whose ranks are replaced together."""
        backoff = 0.0
        for count in itertools.count():
            ranks = [await self._take_spare() for _ in orders]
            name = f"{orders[0].node_id}-{count}" if count else orders[0].node_id
            with suppress(DinError):  # a rank that has ended says why below
                await _give_orders(ranks, orders, name)
            reason, failed = await self._until_gone(ranks)
            if not self._started:
                raise DinError(reason)
            # One that stops by itself will do so again; one that was killed is replaced at once.
            backoff = min(MAX_BACKOFF_SECONDS, 2 * backoff or 1) if failed else 0
            self._display.say(f"{reason}; replacing it" + (f" in {backoff:.0f} s" if backoff else ""))
            await asyncio.sleep(backoff)

    async def _take_spare(self) -> Child:
        self._spares = [spare for spare in self._spares if not spare.ended.done()]
        return self._spares.pop(0) if self._spares else await self._start_executor()

    async def _until_gone(self, ranks: list[Child]) -> tuple[str, bool]:
        """Returns why, and whether it failed by itself. One that the scheduler has given up on is killed."""
        condemned = asyncio.create_task(self._until_condemned({rank.name for rank in ranks}))
        try:
            await asyncio.wait(
                [*(rank.ended for rank in ranks), condemned], return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            condemned.cancel()
        # The others fail in the wake of one that is killed.
        ended = [rank for rank in ranks if rank.process.returncode is not None]
        first = min(ended, key=lambda rank: rank.process.returncode or 0, default=None)
        for rank in ranks:
            rank.kill()
        if first:
            return await first.ended, (first.process.returncode or 0) > 0
        return condemned.result(), False

    async def _until_condemned(self, names: set[str]) -> str:
        while True:
            lost = (await self._until(lambda seen: not names.isdisjoint(seen.lost))).lost
            try:
                await asyncio.wait_for(self._until(lambda seen: names.isdisjoint(seen.lost)), RETURN_SECONDS)
            except TimeoutError:
                return "; ".join(f"{name} is lost: {lost[name]}" for name in sorted(names & lost.keys()))

    async def _keep_spares(self, count: int) -> None:
        """A replacement then has only its weights to load."""

        def are_too_few() -> bool:
            return sum(not spare.ended.done() for spare in self._spares) < count

        while True:
            await self._until(lambda seen: not seen.missing and are_too_few())
            await asyncio.sleep(SPARE_DELAY_SECONDS)
            while are_too_few():
                self._spares.append(await self._start_executor())

    async def _see(self, description: Description) -> None:
        self._display.show(description)
        async with self._changed:
            self._description = description
            self._changed.notify_all()

    async def _until(self, holds: Callable[[Description], bool]) -> Description:
        async with self._changed:
            while self._description is None or not holds(self._description):
                await self._changed.wait()
            return self._description


async def _give_orders(ranks: list[Child], orders: list[Order], name: str) -> None:
    """Rank 0 answers with the address where it listens for the others."""
    rendezvous = ""
    for child, order in zip(ranks, orders, strict=True):
        child.name = f"{name}/rank{order.rank.number}" if order.rank.number else name
        child.write_line(
            order.model_copy(update={"node_id": child.name, "rendezvous": rendezvous}).model_dump_json()
        )
        while ranks[1:] and not rendezvous:
            line = await child.read_line()
            rendezvous = line.removeprefix(RENDEZVOUS_PREFIX) if line.startswith(RENDEZVOUS_PREFIX) else ""
