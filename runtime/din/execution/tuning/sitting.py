"""One stage's part in a course, for as long as nothing is lost."""

from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import nullcontext
from queue import SimpleQueue
from typing import Protocol

import torch
from torch import Tensor

from din.errors import DinError
from din.execution.failures import log_failure, summary
from din.execution.model import Model
from din.execution.parcels import unwrap, wrap
from din.execution.tuning.breath import Breath, Stopped
from din.execution.tuning.trainer import Tape, Trainer
from din.spec.layers import LayerRange
from din.transport.din_pb2 import Exercise, Labels, Lesson, Marks, Note, Part, Setup, Step
from din.transport.steps import Parcel, parts_of


class Links(Protocol):
    def tell(self, note: Note) -> None: ...
    def send(self, address: str, parcel: Parcel) -> None: ...


class Sitting:
    def __init__(
        self, source: Model, layers: LayerRange, device: torch.device, links: Links, limit: int | None = None
    ) -> None:
        self._limit = limit  # of its memory
        self._source, self._layers, self._device, self._links = source, layers, device, links
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # or steps would queue
        settle: Callable[[], None] = self._stream.synchronize if self._stream else lambda: None
        self._breathe = Breath(lambda: links.tell(Note()), settle)
        self._inbox: SimpleQueue[Lesson | Parcel] = SimpleQueue()
        self._setup = Setup()
        self._update = 0  # the one under way
        self._loss = 0.0
        self._finished = 0  # of its exercises; a broken link may lose one and deliver the next
        self._waiting: deque[tuple[Exercise, Tensor]] = deque()
        self._labels: dict[int, Labels] = {}
        self._tapes: dict[int, Tape] = {}
        self._pieces: defaultdict[int, list[bytes]] = defaultdict(list)

    def take(self, lesson: Lesson) -> None:
        """From any thread, as are `receive` and `stop`."""
        if lesson.HasField("pace"):
            self._breathe.set_share(lesson.pace.share)
        elif lesson.HasField("setup"):
            self._setup = lesson.setup
        self._inbox.put(lesson)

    def receive(self, parcel: Parcel) -> None:
        """The first stage takes nothing from other stages but gradients."""
        exercise = parcel.step.exercise
        if exercise.sitting == self._setup.sitting and (exercise.backward or self._layers.start):
            self._inbox.put(parcel)

    def stop(self) -> None:
        self._breathe.stop()
        self._inbox.put(Lesson())

    def run(self) -> None:
        """Until it is stopped, or has said why it cannot go on."""
        on_own_stream = torch.cuda.stream(self._stream) if self._stream else nullcontext()
        try:
            with on_own_stream, torch.autograd.set_multithreading_enabled(False):
                while True:
                    self._work()
        except Stopped:
            pass
        except DinError as error:
            self._links.tell(Note(failure=str(error)))
        except Exception as error:
            log_failure("training", error)
            self._links.tell(Note(failure=summary(error)))

    def _work(self) -> None:
        """Gradients go before new exercises, since they free memory."""
        self._breathe()
        if self._inbox.empty() and self._can_begin():
            self._forward(*self._waiting.popleft())
            return
        if self._inbox.empty():
            self._breathe.make_way()
        arrival = self._inbox.get()
        self._breathe.resume()
        if isinstance(arrival, Lesson):
            self._follow(arrival)
        elif not (exercise := arrival.step.exercise).backward:
            self._waiting.append((exercise, unwrap(arrival).float()))
        elif exercise.update == self._update and exercise.number in self._tapes:
            self._backward(exercise, unwrap(arrival).float())

    def _follow(self, lesson: Lesson) -> None:
        match lesson.WhichOneof("kind"):
            case "setup":
                self._trainer = Trainer(
                    self._source, self._layers, self._device, lesson.setup, self._breathe, self._limit
                )
                self._update = lesson.setup.updates + 1
                if not lesson.setup.updates:
                    self._links.tell(Note(ready=True))
            case "part":
                self._restore(lesson.part)
            case "text":
                self._waiting.append((lesson.text.exercise, torch.tensor(list(lesson.text.tokens))))
            case "labels":
                self._labels[lesson.labels.number] = lesson.labels
            case "adjustment":
                for state in self._trainer.states.values():
                    state.adjust(lesson.adjustment, self._update)
                    self._breathe()
                self._update, self._loss, self._finished = self._update + 1, 0, 0
            case "save":
                self._save()

    def _can_begin(self) -> bool:
        """Activations take another way than lessons, and may overtake them."""
        if not self._waiting or (exercise := self._waiting[0][0]).update != self._update:
            return False
        if self._trainer.is_last:
            return exercise.number in self._labels
        room = self._trainer.room
        return not self._tapes or (
            len(self._tapes) < self._setup.in_flight and room.has(room.least_for(sum(exercise.counts)))
        )

    def _forward(self, exercise: Exercise, inputs: Tensor) -> None:
        output, self._tapes[exercise.number] = self._trainer.forward(inputs, exercise)
        if self._trainer.is_last:
            loss, gradient = self._trainer.judge(output, self._labels.pop(exercise.number))
            self._loss += loss
            self._backward(exercise, gradient)
        else:
            self._pass(self._setup.after, exercise, output)

    def _backward(self, exercise: Exercise, gradient: Tensor) -> None:
        gradient = self._trainer.backward(self._tapes.pop(exercise.number), gradient)
        if self._layers.start:
            exercise.backward = True
            self._pass(self._setup.before, exercise, gradient)
        self._finished += 1
        if self._finished == exercise.of:
            marks = Marks(gradient_squares=self._trainer.gradient_squares(), loss=self._loss)
            self._links.tell(Note(marks=marks))

    def _pass(self, address: str, exercise: Exercise, tensor: Tensor) -> None:
        self._links.send(address, wrap(Step(exercise=exercise), tensor.cpu().contiguous()))
        self._links.tell(Note())

    def _save(self) -> None:
        for layer, state in self._trainer.states.items():
            for part in parts_of(layer, state.save()):
                self._links.tell(Note(part=part))
            self._breathe()

    def _restore(self, part: Part) -> None:
        self._pieces[part.layer].append(part.piece)
        self._links.tell(Note())
        if not part.piece:
            self._trainer.states[part.layer].restore(b"".join(self._pieces.pop(part.layer)))
            if part.layer == self._layers.end:
                self._links.tell(Note(ready=True))
