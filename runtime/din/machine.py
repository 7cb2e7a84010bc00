"""The cores and memory that this process may use, which in a container are not the machine's."""

import ctypes
import math
import os
import socket
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from din.spec.machines import NODE_VARIABLE

PROCESSORS = Path("/sys/devices/system/cpu")
CGROUP = Path("/sys/fs/cgroup")
# Of the memory that is free, the share that executors take when they are given no amount.
FREE_MEMORY_SHARE = 0.9


def node_name() -> str:
    """In a pod, the host name is the pod's own."""
    return os.environ.get(NODE_VARIABLE) or socket.gethostname()


def usable_cores() -> list[list[int]]:
    """Each core's logical processors. Two threads on one core multiply no faster than one."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = defaultdict(list)
    for processor in sorted(allowed):
        siblings = _read(PROCESSORS / f"cpu{processor}/topology/thread_siblings_list")
        cores[siblings[0] if siblings else processor].append(processor)
    return list(cores.values())


def core_quota() -> int:
    """How many threads can compute at once without being throttled."""
    words = _read(CGROUP / "cpu.max") or [
        *_read(CGROUP / "cpu/cpu.cfs_quota_us"),
        *_read(CGROUP / "cpu/cpu.cfs_period_us"),
    ]
    limit = math.ceil(int(words[0]) / int(words[1])) if words and words[0].isdigit() else math.inf
    return int(min(limit, len(usable_cores())))


def usable_memory() -> int:
    return int(min(_memory_limit(), FREE_MEMORY_SHARE * psutil.virtual_memory().available))


def spare_memory() -> int:
    """What could be taken now without anything being killed. Cached files give way, so they count."""
    words = _read(CGROUP / "memory.stat") or _read(CGROUP / "memory/memory.stat")
    held = dict(zip(words[::2], words[1::2], strict=True))
    used = sum(int(held.get(kind, 0)) for kind in ("anon", "kernel", "shmem", "total_rss"))
    return int(min(_memory_limit() - used, psutil.virtual_memory().available))


def _memory_limit() -> float:
    words = _read(CGROUP / "memory.max") or _read(CGROUP / "memory/memory.limit_in_bytes")
    return int(words[0]) if words and words[0].isdigit() else math.inf


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())


def is_writable(folder: Path) -> bool:
    """Or could be made."""
    found = nearest_existing(folder)
    return found.is_dir() and os.access(found, os.W_OK | os.X_OK)


def pin_to(processors: list[int]) -> None:
    """Applies to every thread of this process. Does nothing where the system cannot pin, as on macOS."""
    if hasattr(os, "sched_setaffinity"):
        for thread in psutil.Process().threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, processors)


def return_freed_memory() -> None:
    """glibc keeps what was freed between blocks still in use, where it counts against the memory limit."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _read(path: Path) -> list[str]:
    """Empty where this system has no such setting: cgroups come in two versions, or not at all."""
    return path.read_text().split() if path.is_file() else []
