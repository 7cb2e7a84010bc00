"""A process that imports what an executor needs, once, and forks an executor whenever it is asked.

Its standard input is a socket. A message is a command's arguments, with the three streams for it.
"""

import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import time

from din.cli.process import exit_now, prepare_imports

IMPORTED = "imported"
PRELOADED = ("din.cli.executor", "din.execution.kernels.cpu", "numba.np.arraymath")
# Any other way of asking for a GPU forbids a fork, but this one also finds those whose driver is too old.
ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
LONGEST_MESSAGE = 2**16
SET_PARENT_DEATH_SIGNAL, SET_NAME, SET_CHILD_SUBREAPER = 1, 15, 36  # of prctl


def adopt_orphans() -> None:
    """Forks then become this process's children, so that they outlive the forker and report how they end."""
    if ctypes.CDLL(None).prctl(SET_CHILD_SUBREAPER, 1):
        raise OSError("this system lets no process adopt orphans")


def ask_for_fork(line: socket.socket, arguments: list[str], streams: list[int]) -> None:
    """The fork's first line of output is its process id."""
    socket.send_fds(line, [json.dumps(arguments).encode()], streams)


def serve_forks() -> list[str]:
    """Returns only in a fork, with its arguments. A fork has no thread but this one, so none is started."""
    ctypes.CDLL(None).prctl(SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    prepare_imports()
    os.environ[ASK_NVML] = "1"
    for module in PRELOADED:
        importlib.import_module(module)
    del os.environ[ASK_NVML]
    gc.freeze()  # or a collection would copy every page that the forks share
    print(IMPORTED, flush=True)
    with socket.socket(fileno=os.dup(0)) as line:
        while True:
            message, streams, _, _ = socket.recv_fds(line, LONGEST_MESSAGE, 3)
            if not message:
                exit_now(0)
            if not (between := os.fork()):
                return _become_orphan(json.loads(message), streams)
            os.waitpid(between, 0)
            for stream in streams:
                os.close(stream)


def _become_orphan(arguments: list[str], streams: list[int]) -> list[str]:
    between = os.getpid()
    if os.fork():
        os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(SET_NAME, f"din {arguments[0]}".encode())
    while os.getppid() == between:
        time.sleep(0.001)
    print(os.getpid(), flush=True)
    return arguments
