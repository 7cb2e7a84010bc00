"""The two ways in which ranks add up their results: shared memory on one machine, or torch.distributed."""

import mmap
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from din.errors import DinError
from din.execution.kernels.base import Arithmetic, Rows
from din.execution.kernels.cpu_exchange import Exchange
from din.execution.process_groups import new_group
from din.execution.ranks.share import AddUp
from din.execution.stores import SharedStore
from din.planner.ranks import Rank
from din.spec.quantity import format_memory

SHARED_FOLDER = Path("/dev/shm")
# One rank may load for much longer than another. Lost and hung ranks are found by other means.
PATIENCE = timedelta(days=7)


class RankLost(DinError):
    """The stage cannot go on without one of its ranks."""


def memory_domain() -> str:
    """Equal in processes that can map one another's shared files. Two pods on one node cannot."""
    boot, folder = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), SHARED_FOLDER.stat()
    return f"{boot}/{folder.st_dev}/{folder.st_ino}/{os.getuid()}"


@contextmanager
def shared_file(ranks: int) -> Iterator[str]:
    """Its name. It is removed as soon as all have mapped it, so that a crash leaves nothing behind."""
    with tempfile.NamedTemporaryFile(dir=SHARED_FOLDER, prefix=f"din-{os.getpid()}-") as file:
        try:
            os.posix_fallocate(file.fileno(), 0, Exchange.size(ranks))
        except OSError as error:
            needed = format_memory(Exchange.size(ranks))
            raise DinError(f"{ranks} ranks need {needed} in {SHARED_FOLDER}: {error.strerror}") from None
        yield Path(file.name).name


def through_memory(name: str, rank: Rank, check: Callable[[], None]) -> AddUp:
    """Returns once every rank has mapped the file."""
    with (SHARED_FOLDER / Path(name).name).open("r+b") as file:
        exchange = Exchange(mmap.mmap(file.fileno(), Exchange.size(rank.of)), rank, check)
    exchange.add_up(np.zeros((1, 1), np.float32))
    return exchange.add_up


def through_group(shared: SharedStore, rank: Rank, host: str, arithmetic: Arithmetic) -> AddUp:
    def add_up(rows: Rows) -> None:
        try:
            dist.all_reduce(arithmetic.kernels.tensor(rows), group=group)
        except RuntimeError as error:
            raise RankLost(f"an all-reduce failed in rank {rank.number}: {error}") from None

    with shared:
        group = new_group(shared.store, rank, host, arithmetic.device, PATIENCE)
        # NCCL connects on first use, and would not wait for a rank that loads for a minute longer.
        add_up(arithmetic.kernels.rows(torch.zeros(1, 1, device=arithmetic.device)))
    return add_up
