"""Joins a step to its draws, which came straight from the scheduler so that no other stage saw them."""

import threading

from din.errors import DinError
from din.transport.din_pb2 import RegisterResponse, Step

PATIENCE_SECONDS = 10.0


class DrawsApart:
    def __init__(self) -> None:
        self._ahead: dict[int, Step] = {}  # by id, all of one term and epoch
        self._latest = Step()
        self._changed = threading.Condition()

    def put(self, errand: Step) -> None:
        with self._changed:
            if (errand.term, errand.epoch) != (self._latest.term, self._latest.epoch):
                self._ahead.clear()
            self._ahead[errand.id] = self._latest = errand
            self._changed.notify_all()

    def join(self, step: Step, terms: RegisterResponse | None) -> bool:
        """Waits for them, as they were sent first. False if the scheduler has given the step up."""
        if len(step.hops) > 1:  # only the last stage draws
            return True
        if not terms or step.term != terms.term or step.epoch < terms.epoch:  # its draws will never come
            return False
        with self._changed:
            # They come in the order of their ids.
            if not self._changed.wait_for(
                lambda: self._latest.term == step.term and self._latest.id >= step.id, PATIENCE_SECONDS
            ):
                raise DinError("a step's draws did not come")
            errand = self._ahead.pop(step.id, None)
        if errand:
            step.draws.extend(errand.draws_ahead.draws)
        return errand is not None
