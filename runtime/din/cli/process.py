"""What the scheduler's process and an executor's have in common."""

__lazy_modules__ = ["logging", "multiprocessing"]  # `din --help` needs neither

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
from queue import SimpleQueue
from typing import NoReturn

from din import logs
from din.errors import ERROR_PREFIX
from din.terminal import plain_line

# The lines that `din serve` or `din join` writes to this process.
orders: SimpleQueue[bytes] = SimpleQueue()
_is_supervised = threading.Event()


def prepare_imports() -> None:
    gc.set_threshold(50_000)  # or collections take a good part of the imports' time
    # Under any other method, the locks of tqdm and Numba start a process, which outlives this one.
    multiprocessing.set_start_method("fork", force=True)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy multiplies nothing here
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch asks for huge pages, which stream faster
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # torch.distributed warns of each closed socket
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton warns that its default will change
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def prepare_process(supervised: bool) -> None:
    """Call this before the heavy imports."""
    prepare_imports()
    logs.configure("%(message)s" if supervised else logs.TEXT_FORMAT)
    logging.getLogger("din").setLevel(logging.WARNING if supervised and not logs.is_json() else logging.INFO)
    # Without a handler, a container's first process ignores these.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: exit_now(0))
    if supervised:
        _is_supervised.set()
        threading.Thread(target=_follow_supervisor, daemon=True).start()


def tell(line: str) -> None:
    """On standard output, which is a supervisor's to read, or else may be part of a JSON log."""
    if _is_supervised.is_set() or not logs.is_json():
        print(line, flush=True)
    elif line:
        print(logs.as_json(line), flush=True)


def fail(message: str) -> NoReturn:
    print(ERROR_PREFIX + plain_line(" ".join(message.splitlines())), file=sys.stderr)
    exit_now(1)


def exit_now(status: int) -> NoReturn:
    """Does not wait for threads, which may be in a download or a long import."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)


def _follow_supervisor() -> None:
    # Not sys.stdin, whose lock Python takes as it ends: a crash would end in an abort, which hides it.
    with open(sys.stdin.fileno(), "rb", closefd=False) as lines:
        for line in lines:
            orders.put(line)
    os._exit(0)  # the pipe closes however the supervisor ends, even by SIGKILL
