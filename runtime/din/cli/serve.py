"""`din serve`: a scheduler and this machine's executors."""

import asyncio
import os
import re
from collections.abc import Callable, Mapping

from pydantic import TypeAdapter

from din import machine
from din.cli.child import Child
from din.cli.children import supervised
from din.cli.crew import Crew
from din.cli.scaling import chosen, first_copies, follow_autoscaler
from din.cli.seats import seat_executors
from din.cli.serve_adapters import await_adapters, report_adapters
from din.cli.supervisor import Supervisor
from din.errors import DinError
from din.planner.one_machine import processes
from din.planner.profile import ModelProfile
from din.planner.roles import role_specs
from din.spec.machines import Gpus, MachineSpec
from din.spec.resources import NetworkSpec
from din.transport.channels import split_address
from din.transport.description import Description
from din.transport.identity import IDENTITY_VARIABLE, own_source
from din.transport.tokens import TOKEN_VARIABLE, generate_token


class Serve(Supervisor):
    def __init__(self, spec: NetworkSpec, name: str | None, options: Mapping[str, object]) -> None:
        """`options` are the scheduler's for its HTTP port, its storage and its adapters."""
        super().__init__()
        self._spec = spec
        self._scheduler_options: dict[str, object] = {
            **options,
            "name": name,
            "grpc-port": 0,
            "revision": spec.model.revision,
            "dtype": spec.dtype,
            "quantize": spec.quantization,
            "settings": spec.scheduler_json(),
        }
        self._generated_key = ""
        self._opened = False

    def run(self) -> None:
        try:
            own_source()
        except DinError as error:
            if os.environ.get(IDENTITY_VARIABLE):
                raise
            # As in a container whose user has no home.
            os.environ[TOKEN_VARIABLE] = generate_token()
            self._display.say(f"Only its own processes can call its gRPC: {error}")
        super().run()

    async def _supervise(self, tasks: asyncio.TaskGroup) -> None:
        self._memory = machine.usable_memory()
        self._crew = crew = Crew(self._spec, tasks, self._children, self._lookout, self._display.say)
        await self._children.start_forker()
        scheduler = await self._start_scheduler()
        spares = self._prepare(tasks)
        self._display.announce(f"Opening {self._spec.model.source}", waits=True)
        tasks.create_task(self._keep_scheduler(scheduler))
        tasks.create_task(
            self._lookout.follow(self._address, lambda seen: self._display.show(seen.executors))
        )
        for _ in range(spares):  # they prepare while the scheduler reads the model
            await crew.add_spare()
        opened = await self._lookout.until(lambda seen: seen.profile or seen.model_error)
        if opened.profile is None:
            raise DinError(opened.model_error)
        self._opened = True
        await await_adapters(self._lookout, self._spec)
        if draft := self._spec.draft:
            self._display.announce(f"Opening the draft {draft.model.source}", waits=True)
        self._draft_memory = await self._await_draft("loading", "ready")
        self._scheduler_options["revision"] = crew.revision = opened.profile.revision
        await self._lookout.until(await self._staff(opened.profile, tasks))
        await self._await_draft("ready")
        crew.patient = True
        if self._spec.draft:
            tasks.create_task(self._follow_draft())
        self._display.close()
        self._display.say(f"Watch it and chat with it at {self._url}/")
        if self._generated_key:
            print(f"API key: {self._generated_key}")
        print(f"Serving {self._spec.model.source} at {self._url}/v1 (gRPC on {self._address})", flush=True)
        tasks.create_task(report_adapters(self._lookout, self._display.say))
        await crew.keep_spares()

    async def _await_draft(self, *states: str) -> int:
        """Returns its memory. One that cannot be used at the start is taken for a mistake."""
        if self._spec.draft is None:
            return 0
        seen = await self._lookout.until(
            lambda seen: seen.draft and (seen.draft.error or seen.draft.state in states)
        )
        assert seen.draft
        if seen.draft.error:
            raise DinError(seen.draft.error)
        return seen.draft.memory

    async def _follow_draft(self) -> None:
        while True:
            ready = await self._lookout.until(lambda seen: seen.draft and seen.draft.state == "ready")
            assert ready.draft
            self._display.say(f"The draft {ready.draft.model} is ready")
            failed = await self._lookout.until(lambda seen: seen.draft and seen.draft.error)
            assert failed.draft
            self._display.say(f"Going on without guesses: {failed.draft.error}")

    def _prepare(self, tasks: asyncio.TaskGroup) -> int:
        """Returns how many executors to start now. Any more wait until the plan is known to fit."""
        copies = first_copies(self._spec)
        specs = (
            own.model_copy(update={"replicas": copies.get(role, own.replicas)})
            for role, own in role_specs(self._spec).items()
        )
        return min(sum(map(processes, specs)), 1 + machine.core_quota())

    async def _staff(self, profile: ModelProfile, tasks: asyncio.TaskGroup) -> Callable[[Description], bool]:
        """Gives the executors their orders, and returns the test of whether all are ready."""
        gpus = TypeAdapter(Gpus | None).validate_json(await self._crew.spares[0].read_line())
        here = MachineSpec(
            name="this machine", memory=str(max(0, self._memory - self._draft_memory)), gpus=gpus
        )
        executors = seat_executors(self._spec, profile, self._address, here)
        copies = first_copies(self._spec)
        self._crew.assign(first := chosen(executors, copies))
        self._display.announce("Starting the executors; a first run compiles their kernels", waits=True)

        def are_ready(seen: Description) -> bool:
            return sum(each.ready for each in seen.executors) >= len(first)

        async def scale() -> None:
            await self._lookout.until(are_ready)
            await follow_autoscaler(self._lookout, self._crew, executors, copies, self._display.say)

        if copies:
            tasks.create_task(scale())
        return are_ready

    async def _start_scheduler(self) -> Child:
        environment = {"DIN_API_KEY": self._generated_key} if self._generated_key else {}
        command = supervised("scheduler", self._spec.model.source, self._scheduler_options)
        child = await self._children.start("scheduler", command, environment)
        self._url, self._address = re.findall(r" on ([^ ,]+)", await child.read_line())
        self._generated_key = (await child.read_line()).removeprefix("API key: ") or self._generated_key
        # A scheduler that is started again must be where its executors and callers look for it.
        ports = {"port": split_address(self._url)[1], "grpc-port": split_address(self._address)[1]}
        self._scheduler_options |= ports
        return child

    async def _keep_scheduler(self, child: Child) -> None:
        while True:
            reason = await asyncio.shield(child.ended)
            if not self._opened:
                raise DinError(reason)
            self._display.say(f"{reason}; starting it again")
            child = await self._start_scheduler()
