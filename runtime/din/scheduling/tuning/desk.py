"""One stage as a course sees it, wherever it runs."""

import asyncio
import time
from dataclasses import dataclass, field

from din.errors import DinError
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Lesson, Note

QUEUED = 4  # a checkpoint passes through memory a few pieces at a time


class Interrupted(Exception):
    """The course can go on from its last checkpoint."""


class StageFails(DinError):
    """It may pass, as a lack of memory or a failed download does."""


@dataclass(eq=False)
class Desk:
    layers: LayerRange
    address: str = ""  # at which its neighbours reach it
    lessons: asyncio.Queue[Lesson] = field(default_factory=lambda: asyncio.Queue(QUEUED))
    answers: asyncio.Queue[Note] = field(default_factory=lambda: asyncio.Queue(QUEUED))
    trouble: Interrupted | StageFails | None = None
    heard_at: float = field(default_factory=time.monotonic)

    async def hear(self, note: Note) -> None:
        self.heard_at = time.monotonic()
        match note.WhichOneof("kind"):
            case "failure":
                self.trouble = StageFails(f"layers {self.layers} cannot be trained: {note.failure}")
            case "interruption":
                self.interrupt(note.interruption)
            case "ready" | "marks" | "part":
                await self.answers.put(note)

    def interrupt(self, reason: str) -> None:
        self.trouble = self.trouble or Interrupted(f"layers {self.layers}: {reason}")
