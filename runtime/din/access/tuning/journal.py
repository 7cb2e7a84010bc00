"""A job's events, a line of JSON each. Its loss curve is among them. All of this blocks."""

import csv
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from din.access.messages import Json
from din.scheduling.tuning.course import Update


def read_lines(path: Path) -> list[bytes]:
    """Without one that a crash has cut short."""
    return path.read_bytes().rpartition(b"\n")[0].splitlines()


def event_id(job: str, place: int | str) -> str:
    return f"ftevent-{job.removeprefix('ftjob-')}-{place}"


def event_card(job: str, place: int, line: bytes) -> Json:
    return {"id": event_id(job, place), "object": "fine_tuning.job.event"} | dict(from_json(line))


class Journal:
    def __init__(self, path: Path) -> None:
        path.touch()
        self.lines: list[bytes] = []
        self.step = self.tokens = 0
        self.last_loss: float | None = None
        self.expected_end: int | None = None
        self._path = path
        self._first: tuple[int, float] | None = None  # this scheduler's first step, and when it ended
        with suppress(ValueError):  # a power cut may leave anything at the end
            for line in read_lines(path):
                self._take(line, from_json(line)["data"])
        os.truncate(path, sum(len(line) + 1 for line in self.lines))

    def say(self, message: str, level: str = "info", data: Json | None = None) -> None:
        """The line is written at once, so that no checkpoint is ahead of the curve."""
        event = {"created_at": int(time.time()), "level": level, "message": message}
        line = to_json(event | {"type": "metrics" if data else "message", "data": data}, inf_nan_mode="null")
        with self._path.open("ab") as file:
            file.write(line + b"\n")
            file.flush()
            os.fsync(file)
        self._take(line, data)

    def note(self, update: Update) -> None:
        """An update that comes again after a resumption has its point already."""
        first, began = self._first = self._first or (update.number, time.time())
        if update.number > first:
            pace = (time.time() - began) / (update.number - first)
            self.expected_end = round(time.time() + pace * (update.of - update.number))
        if update.number > self.step:
            point = {"step": update.number, "total_steps": update.of, "train_loss": update.loss}
            message = f"Step {update.number}/{update.of}: training loss={update.loss:.4f}"
            self.say(message, data=point | {"tokens": update.tokens})

    def write_curve(self, path: Path, valid_loss: float | None) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(["step", "train_loss", "valid_loss"])
            for point in self._points():
                is_last = point["step"] == self.step
                table.writerow([point["step"], point["train_loss"], valid_loss if is_last else None])

    def _take(self, line: bytes, data: Json | None) -> None:
        self.lines.append(line)
        if data and "train_loss" in data:
            self.step, self.last_loss = data["step"], data["train_loss"]
            self.tokens += data["tokens"]

    def _points(self) -> Iterator[Json]:
        return (data for line in self.lines if (data := from_json(line)["data"]) and "train_loss" in data)
