"""`din draft`: the small model's process, which a scheduler starts for itself."""

import gc
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil
import torch

from din.access.tokenizer import Tokenizer
from din.errors import DinError
from din.execution import hardware
from din.execution.draft_calls import DraftCalls
from din.execution.failures import log_failure, summary
from din.execution.model import open_model
from din.execution.small_model import SmallModel, difference
from din.spec.quantity import parse_memory
from din.transport.din_pb2 import DraftCall, DraftReply
from din.transport.drafts import LENGTH_BYTES, PROFILE, DraftDescription, DraftTerms, framed

# An executor on the same core gets nine tenths of it: a guess is worth less than the step that it delays.
NICENESS = 10


def run_draft(descriptor: int) -> None:
    def settle() -> None:
        gc.freeze()
        for thread in psutil.Process().threads():  # on Linux each has its own priority
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread.id, NICENESS)

    serve_draft(socket.socket(fileno=descriptor), settle)


def serve_draft(connection: socket.socket, on_loaded: Callable[[], None] = lambda: None) -> None:
    """Until the scheduler hangs up, or has been told why this draft cannot be used."""
    sending = threading.Lock()
    with suppress(ConnectionError), connection, connection.makefile("rb") as stream:

        def receive() -> bytes:
            length = int.from_bytes(stream.read(LENGTH_BYTES))
            if not length or len(message := stream.read(length)) < length:
                raise ConnectionError
            return message

        def send(message: bytes) -> None:
            with sending, suppress(OSError):  # `receive` finds that the scheduler has gone
                connection.sendall(framed(message))

        def say(description: DraftDescription) -> None:
            send(description.model_dump_json().encode())

        def reply(message: DraftReply) -> None:
            send(message.SerializeToString())

        if small := _load(DraftTerms.model_validate_json(receive()), say):
            on_loaded()
            send(PROFILE.dump_json(small.profile))
            calls = DraftCalls(small, reply)
            try:
                while True:
                    calls.take(DraftCall.FromString(receive()))
            except ConnectionError:
                pass
            except Exception as error:
                log_failure("the draft's step", error)
            calls.leave()


def _load(terms: DraftTerms, say: Callable[[DraftDescription], None]) -> SmallModel | None:
    spec, name = terms.spec, terms.spec.model.source
    try:
        hardware.use(torch.device("cpu"), spec.cpu or 1)
        model = open_model(name, spec.model.revision, quantization=spec.quantization)
        if how := difference(Tokenizer(name, model.checkpoint.folder).pieces(), terms.pieces):
            error = (
                f"the draft {name} has another vocabulary than {terms.model}: {how}; "
                "use a small model of the same family"
            )
            say(DraftDescription(model=name, state="refused", error=error))
            return None
        memory = parse_memory(spec.memory) if spec.memory else None
        small = SmallModel(model, terms.vocabulary, memory, terms.schooling)
        said = DraftDescription(
            model=name,
            state="loading",
            memory=small.memory,
            context=model.profile.context,
            kv_pages=small.pages,
        )
        say(said)
        small.load()
    except Exception as error:
        reason = str(error) if isinstance(error, DinError) else summary(error)
        say(DraftDescription(model=name, state="failed", error=f"the draft {name} cannot be used: {reason}"))
        return None
    say(said.model_copy(update={"state": "ready"}))
    return small
