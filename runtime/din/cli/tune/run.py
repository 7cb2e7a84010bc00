"""`din tune`, from the file to the adapter."""

import io
import json
import shlex
import time
from contextlib import suppress
from pathlib import Path
from typing import Self
from zipfile import BadZipFile, ZipFile

from din import machine
from din.access.tuning.bodies import MAX_FILE_BYTES
from din.cli.reach.connection import KEY_VARIABLE, Connection, NoAnswer, own_key
from din.cli.reach.target import Target
from din.cli.tune.calls import Calls, Json, Upload
from din.cli.tune.progress import Progress
from din.errors import DinError
from din.terminal import plain_line

POLL_SECONDS = 0.5
INTERRUPTED = 130


def read_file(path: Path) -> Upload:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DinError(f"cannot read {path}: {error.strerror}") from None
    if not content:
        raise DinError(f"{path} is empty")
    if len(content) > MAX_FILE_BYTES:
        raise DinError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB")
    return Upload(path.name, content)


def check_output(folder: Path | None) -> None:
    """Now, and not after an hour of training."""
    if folder is None:
        return
    try:
        if machine.is_writable(folder) and not (folder.exists() and any(folder.iterdir())):
            return
    except OSError:
        pass
    raise DinError(f"--output takes a new or empty folder that can be written to, and {folder} is none")


class Tuning:
    """As a context, it says what became of the job if the command ends early."""

    def __init__(self, connection: Connection, target: Target, job: str | None, output: Path | None) -> None:
        self._label, self._target, self._job, self._output = connection.label, target, job, output
        self._progress = Progress()
        self._calls = Calls(connection, self._progress.say)
        self._uploads: dict[str, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._progress.close()
        is_interrupted = isinstance(error, KeyboardInterrupt)
        if is_interrupted and not self._job and (file := self._uploads.get("training_file")):
            with suppress(DinError):
                self._job = self._calls.job_on(file)
        self._discard_uploads()
        if self._job and (is_interrupted or isinstance(error, NoAnswer)):
            output = ["--output", str(self._output)] if self._output else []
            self._progress.say(f"The job {self._job} was not stopped.")
            self._progress.say(f"To follow it: {self._command('--follow', self._job, *output)}")
            self._progress.say(f"To cancel it: {self._command('--cancel', self._job)}")
        elif is_interrupted:
            self._progress.say("No job was started.")
        if is_interrupted:
            raise SystemExit(INTERRUPTED)

    def start(self, body: Json, files: dict[str, Upload]) -> None:
        models = [model["id"] for model in self._calls.get("/v1/models")["data"]]
        body = body | {"model": models[0]}
        self._calls.check(body)
        if body["suffix"] in models:
            self._progress.say(f"The adapter {body['suffix']} will be replaced if the job succeeds")
        for param, file in files.items():
            self._progress.show(f"uploading {file.filename}")
            self._uploads[param] = self._calls.upload(file)
        self._job = self._calls.create(body | self._uploads)
        self._discard_uploads()  # the job has its own copy
        self._progress.say(f"Started the job {self._job}")

    def cancel(self) -> None:
        assert self._job
        self._calls.cancel(self._job)
        print(f"The job {self._job} is cancelled.")

    def follow(self) -> None:
        assert self._job
        seen = None
        while True:
            job = self._calls.job(self._job)
            self._progress.show(job["status"], job["estimated_finish"])
            for event in self._calls.events_since(self._job, seen):
                seen, data = event["id"], event["data"] or {}
                if "train_loss" in data:
                    self._progress.note(data["step"], data["total_steps"], data["train_loss"])
                elif event["level"] != "error":
                    self._progress.say(event["message"])
            if job["finished_at"]:
                break
            time.sleep(POLL_SECONDS)
        self._progress.close()
        self._conclude(job)

    def _conclude(self, job: Json) -> None:
        if job["status"] == "cancelled":
            raise DinError(f"the job {job['id']} was cancelled")
        if self._output and job["result_files"]:
            self._save(job["result_files"][-1], self._output)
        if job["status"] == "failed":
            cause, *details = job["error"]["message"].split("\n")
            for line in details:
                self._progress.say(line)
            raise DinError(f"the job failed: {cause.removesuffix(':')}")
        name = job["fine_tuned_model"]
        print(plain_line(f'The adapter is served. Call it with "model": {json.dumps(name)}'))
        if "://" in self._label:
            body = json.dumps({"model": name, "messages": [{"role": "user", "content": "Hello"}]})
            key = f' -H "Authorization: Bearer ${KEY_VARIABLE}"' if own_key() else ""
            print(f"  curl {shlex.quote(self._label)}/v1/chat/completions{key} --json {shlex.quote(body)}")

    def _save(self, file: str, folder: Path) -> None:
        try:
            with ZipFile(io.BytesIO(self._calls.download(file))) as archive:
                archive.extractall(folder)
        except (OSError, BadZipFile) as error:
            again = self._command("--follow", str(self._job), "--output", "DIR")
            raise DinError(f"cannot save the adapter in {folder} ({error}); try: {again}") from None
        self._progress.say(f"Saved the adapter in {folder}")

    def _discard_uploads(self) -> None:
        self._uploads = {
            param: file for param, file in self._uploads.items() if not self._calls.discard(file)
        }

    def _command(self, *arguments: str) -> str:
        options = {"network" if name == "name" else name: value for name, value in vars(self._target).items()}
        where = [word for name, value in options.items() if value for word in (f"--{name}", str(value))]
        return shlex.join(["din", "tune", *arguments, *where])
