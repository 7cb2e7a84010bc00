"""The draft's side of its scheduler's calls. It trains on a thread of its own, and guesses meanwhile."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from din import machine
from din.errors import DinError
from din.execution.failures import summary
from din.execution.small_model import SmallModel
from din.execution.tuning.sitting import Sitting
from din.transport.din_pb2 import DraftCall, DraftReply, Note
from din.transport.steps import Parcel


class _Links(NamedTuple):
    id: int
    reply: Callable[[DraftReply], None]

    def tell(self, note: Note) -> None:
        self.reply(DraftReply(id=self.id, note=note))

    def send(self, address: str, parcel: Parcel) -> None:
        raise AssertionError("a draft is one stage, and has no neighbour")


class DraftCalls:
    def __init__(self, small: SmallModel, reply: Callable[[DraftReply], None]) -> None:
        """`reply` is called from any thread."""
        self._small, self._reply = small, reply
        self._sitting: Sitting | None = None
        self._thread: threading.Thread | None = None

    def take(self, call: DraftCall) -> None:
        match call.WhichOneof("kind"):
            case "step":
                self._reply(DraftReply(id=call.id, result=self._small.step(call.step)))
            case "lesson":
                (self._sitting or self._begin(call.id)).take(call.lesson)
            case "leave":
                self.leave()
            case "load":
                self._reply(DraftReply(id=call.id, error=self._load(call)))
            case "drop":
                self._small.drop_adapter(call.drop)

    def leave(self) -> None:
        if self._sitting:
            self._sitting.stop()
        self._sitting = None

    def _load(self, call: DraftCall) -> str:
        try:
            self._small.load_adapter(str(call.id), Path(os.fsdecode(call.load)))
        except Exception as error:
            return str(error) if isinstance(error, DinError) else summary(error)
        return ""

    def _begin(self, id: int) -> Sitting:
        self._sitting = self._small.new_sitting(_Links(id, self._reply))
        self._thread = threading.Thread(target=_sit, args=([self._sitting], self._thread), daemon=True)
        self._thread.start()
        return self._sitting


def _sit(sitting: list[Sitting], before: threading.Thread | None) -> None:
    """There is memory for one at a time. It comes in a list, so that nothing refers to it afterwards."""
    if before:
        before.join()
    sitting.pop().run()
    machine.return_freed_memory()
