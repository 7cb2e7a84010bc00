"""The jobs of one scheduler: it makes them, resumes them, and knows how each stands."""

import asyncio
from pathlib import Path

from din.access.adapters.catalogue import Catalogue
from din.access.errors import ApiError
from din.access.messages import Json
from din.access.tokenizer import Tokenizer
from din.access.tuning.bodies import JobBody
from din.access.tuning.files import Files
from din.access.tuning.job import Job
from din.access.tuning.journal import Journal, read_lines
from din.access.tuning.records import Cabinet, new_id
from din.access.tuning.run import EVENTS, WORK, Run, Workshop
from din.scheduling.modes import Modes
from din.state.durable import discard, drafting

MAX_OPEN_JOBS = 32


class Office:
    def __init__(self, folder: Path, modes: Modes, tokenizer: Tokenizer, catalogue: Catalogue) -> None:
        """Reads the storage, so it is not for the event loop. Call `resume` next."""
        self.files, self.jobs = Files(folder / "files"), Cabinet(folder / "jobs", Job)
        self._shop = Workshop(modes, tokenizer, catalogue, self.files, self.jobs)
        self._runs: dict[str, Run] = {}
        self._creating = asyncio.Lock()
        self._interrupted: list[tuple[Job, Journal]] = []
        self._last_read: tuple[str, list[bytes]] | None = None  # a client asks for page after page
        for job in list(self.jobs.records.values()):
            if job.finished_at:
                discard(self.jobs.folder / job.id / WORK)
                continue
            try:
                self._interrupted.append((job, self._journal(job)))
            except OSError as error:
                self.jobs.set_aside(job.id, f"has events that cannot be written to: {error.strerror}")

    def resume(self) -> None:
        while self._interrupted:
            self._start(*self._interrupted.pop(0))

    async def stop(self) -> None:
        await asyncio.gather(*(run.stop() for run in self._runs.values()))

    async def create(self, body: JobBody) -> Job:
        catalogue, job_id = self._shop.catalogue, new_id("ftjob")
        name = f"ft-{job_id[-8:]}" if body.suffix is None else body.suffix
        replaces = await self._shop.version_of(name)
        if body.model not in catalogue.model_names:
            message = f"model: only {catalogue.model_names[0]!r} can be tuned here, and no adapter of it"
            raise ApiError(400, message, "model", "model_not_available")
        catalogue.check_name(name)
        async with self._creating:  # so that they run in the order of their times
            if len(self._open_runs()) >= MAX_OPEN_JOBS:
                raise ApiError(429, f"{MAX_OPEN_JOBS} jobs are open; wait for one, or cancel one")
            asked = body.model_dump(include={"model", "training_file", "validation_file", "metadata"})
            job = Job(id=job_id, name=name, replaces=replaces, recipe=body.recipe(), **asked)
            self._start(job, await asyncio.to_thread(self._add, job))
        return job

    async def cancel(self, job: Job) -> None:
        if run := self._runs.get(job.id):
            await run.cancel()

    def latest(self, job: Job) -> Job:
        """One that runs is said to have ended only once it has tidied up."""
        return run.job if (run := self._runs.get(job.id)) else self.jobs.records[job.id]

    def card(self, job: Job) -> Json:
        job, run = self.latest(job), self._runs.get(job.id)
        return job.card(run.journal.expected_end if run and not job.finished_at else None)

    async def events(self, job: Job) -> list[bytes]:
        if run := self._runs.get(job.id):
            return run.journal.lines
        if not self._last_read or self._last_read[0] != job.id:
            self._last_read = job.id, await asyncio.to_thread(read_lines, self.jobs.folder / job.id / EVENTS)
        return self._last_read[1]

    def _add(self, job: Job) -> Journal:
        with drafting(self.jobs.folder) as draft:
            (draft / WORK).mkdir()
            for param, file in job.files.items():
                stored = self.files.records.get(file)
                if not stored or stored.purpose != "fine-tune":
                    message = f"{param}: there is no file {file!r:.200} with the purpose fine-tune"
                    raise ApiError(400, message, param, "file_not_found")
                self.files.lend(file, draft / WORK / param)
            Journal(draft / EVENTS).say("Checking the files")
            self.jobs.add(job, draft)
        return self._journal(job)

    def _journal(self, job: Job) -> Journal:
        return Journal(self.jobs.folder / job.id / EVENTS)

    def _open_runs(self) -> list[Run]:
        self._runs = {name: run for name, run in self._runs.items() if not run.job.finished_at}
        return list(self._runs.values())

    def _start(self, job: Job, journal: Journal) -> None:
        run = Run(job, journal, self._shop, self._open_runs())
        self._runs[job.id] = run
