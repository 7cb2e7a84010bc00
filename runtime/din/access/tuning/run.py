"""One job, from its files to its adapter. After a restart it goes on from what is stored."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from din.access.adapters.catalogue import Catalogue
from din.access.adapters.shelf import FILES
from din.access.errors import ApiError
from din.access.messages import Json
from din.access.tokenizer import Tokenizer
from din.access.tuning.dataset import BadFile, Reader
from din.access.tuning.files import Files
from din.access.tuning.job import Failure, Job, Status, Trained
from din.access.tuning.journal import Journal
from din.access.tuning.records import Cabinet
from din.access.tuning.validation import mean_loss
from din.errors import DinError
from din.scheduling.modes import Modes
from din.scheduling.tuning.course import Example, longest_example
from din.state.durable import discard

EVENTS = "events.jsonl"
WORK = "work"  # has the data and the checkpoints, and goes when the job ends
LOOK_SECONDS = 0.1


@dataclass(frozen=True)
class Workshop:
    modes: Modes
    tokenizer: Tokenizer
    catalogue: Catalogue
    files: Files
    jobs: Cabinet[Job]
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)  # each reader takes its share of the time

    async def version_of(self, name: str) -> str | None:
        await self.catalogue.until_known()
        while (entry := self.catalogue.entry(name)) and entry.is_loading:
            await asyncio.sleep(LOOK_SECONDS)
        adapter = self.catalogue.find(name)
        return adapter.version if adapter else None


class JobFails(Exception):
    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        self.failure = Failure(code=code, message=message, param=param)


class Run:
    def __init__(self, job: Job, journal: Journal, shop: Workshop, earlier: Sequence["Run"]) -> None:
        self.job, self.journal, self._shop = job, journal, shop
        self._work = shop.jobs.folder / job.id / WORK
        self._thread = ThreadPoolExecutor(1)  # so that what a cancelled task began to write is not the last
        self._is_ending = job.trained is not None
        self._ending: asyncio.Future[None] | None = None
        self.task: asyncio.Task[None] = asyncio.create_task(self._run([each.task for each in earlier]))

    async def cancel(self) -> None:
        """It is too late once the adapter is being published."""
        if not self._is_ending:
            self.task.cancel()
            await self._end("cancelled")
        await asyncio.wait([self._ending or self.task])

    async def stop(self) -> None:
        """The next scheduler resumes it."""
        self.task.cancel()
        await asyncio.wait([self.task, self._ending or self.task])
        await self._do(lambda: None)

    async def _run(self, earlier: list[asyncio.Task[None]]) -> None:
        try:
            await self._publish(self.job.trained or await self._train(earlier))
        except Exception as error:
            if not self._ending:  # which would be waiting for this task
                await self._end("failed", _failure(error))
        else:
            await self._end("succeeded")

    async def _train(self, earlier: list[asyncio.Task[None]]) -> Trained:
        if earlier:
            if self.job.status == "validating_files":
                await self._read()  # and dropped, or a long queue would fill the memory
                await self._save(status="queued")
                await self._say("The files are good; waiting for earlier jobs")
            await asyncio.wait(earlier)
        examples, *held_out = await self._read()
        if self.journal.step:
            await self._say("Resuming after a restart")
        else:
            await self._say(f"Training on {len(examples):,} examples")
        await self._save(status="running")
        modes, job = self._shop.modes, self.job
        if missing := modes.network.missing():
            await self._say(f"Waiting for executors: {missing}")
        warn = partial(self.journal.say, level="warn")
        folder = await modes.tuner.tune(examples, job.recipe, self._work / "course", self.journal.note, warn)
        version = valid_loss = None
        try:
            version = (adapter := await modes.adapters.open(folder)).version
            if held_out:
                valid_loss = await mean_loss(modes.network.engine, adapter, held_out[0])
        except DinError as error:
            await self._say(f"The adapter could not be tried: {error}", "warn")
        self._is_ending = True
        trained = Trained(
            folder=str(folder.relative_to(self._work)),
            version=version,
            steps=self.journal.step,
            tokens=self.journal.tokens,
            train_loss=self.journal.last_loss,
            valid_loss=valid_loss,
            result_files=await self._do(partial(self._write_results, folder, valid_loss)),
        )
        await self._save(trained=trained)
        if valid_loss is not None:
            data = {"step": trained.steps, "full_valid_loss": valid_loss}
            await self._say(f"Validation loss={valid_loss:.4f}", data=data)
        return trained

    async def _read(self) -> list[list[Example]]:
        network, sets = self._shop.modes.network, []
        batcher = network.engine.batcher
        reader = Reader(
            self._shop.tokenizer, longest_example(network.profile), lambda: bool(batcher.requests)
        )
        for param in self.job.files:
            try:
                async with self._shop.reading:
                    sets.append(await self._do(partial(reader.read, self._work / param)))
            except BadFile as error:
                message = f"the {param.replace('_', ' ')} cannot be used:\n{error}"
                raise JobFails(f"invalid_{param}", message, param) from None
            except asyncio.CancelledError:
                reader.stop.set()
                raise
        return sets

    def _write_results(self, folder: Path, valid_loss: float | None) -> list[str]:
        def write_archive(path: Path) -> None:
            with ZipFile(path, "w") as archive:
                for name in FILES:
                    archive.write(folder / name, name)

        files, stem = self._shop.files, self.job.id.replace("ftjob", "file")
        curve = partial(self.journal.write_curve, valid_loss=valid_loss)
        return [
            files.add_result(f"{stem}-curve", "step_metrics.csv", curve),
            files.add_result(f"{stem}-adapter", "adapter.zip", write_archive),
        ]

    async def _publish(self, trained: Trained) -> None:
        job, shop = self.job, self._shop
        current = await shop.version_of(job.name)
        if current and current == trained.version:
            return
        earlier = (each for each in shop.jobs.newest_first() if each.created_at < job.created_at)
        if current not in {None, job.replaces, *(each.trained and each.trained.version for each in earlier)}:
            message = f"{job.name} has got another adapter since the job was made, and that one stays"
            raise JobFails("name_taken", f"{message}; this job's is in {trained.result_files[-1]}", "suffix")
        await shop.catalogue.publish(job.name, self._work / trained.folder, job.id)

    async def _end(self, status: Status, error: Failure | None = None) -> None:
        async def end() -> None:
            job = self.job.but(status=status, error=error, finished_at=int(time.time()))
            if status == "cancelled":
                await asyncio.wait([self.task])
            with suppress(OSError):
                words = {"succeeded": f"The adapter is served as {job.name}", "cancelled": "Cancelled"}
                await self._say(error.message if error else words[status], "error" if error else "info")
            await self._do(partial(self._close, job))

        self._is_ending = True
        self._ending = self._ending or asyncio.ensure_future(end())
        await asyncio.shield(self._ending)

    def _close(self, job: Job) -> None:
        jobs = self._shop.jobs
        try:
            jobs.save(job)
        except OSError:
            discard(self._work)  # which may make room for the record
            jobs.records[job.id] = job
            with suppress(OSError):
                jobs.save(job)
        discard(self._work)
        self.job = job

    async def _say(self, message: str, level: str = "info", data: Json | None = None) -> None:
        await self._do(partial(self.journal.say, message, level, data))

    async def _save(self, **changes: object) -> None:
        self.job = await self._do(partial(self._shop.jobs.save, self.job.but(**changes)))

    async def _do[T](self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _failure(error: Exception) -> Failure:
    match error:
        case JobFails():
            return error.failure
        case DinError() | ApiError():
            return Failure(code="training_failed", message=str(error))
        case OSError():
            return Failure(code="storage_failed", message=f"cannot use the storage: {error.strerror}")
        case _:
            return Failure(code="server_error", message=str(ApiError.unexpected(error)))
