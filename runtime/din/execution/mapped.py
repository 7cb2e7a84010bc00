"""Tensors that are views of mapped files, and ways to copy them that do not keep their pages resident."""

import math
import mmap
import threading
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from din.errors import DinError
from din.execution.header import Entry

DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
SLAB_BYTES = 2 * 2**20

# Nothing writes to these tensors, and a writable mapping would be refused for a file larger than memory.
warnings.filterwarnings("ignore", "The given buffer is not writable", module=__name__)

# A file stays mapped for as long as a tensor views it.
_mappings: WeakValueDictionary[Path, mmap.mmap] = WeakValueDictionary()
_lock = threading.Lock()


def view(path: Path, entry: Entry) -> Tensor:
    if entry.dtype not in DTYPES:
        raise DinError(f"{path} has weights of the type {entry.dtype}, and only {', '.join(DTYPES)} are read")
    dtype, count = DTYPES[entry.dtype], math.prod(entry.shape)
    if not count:
        return torch.empty(entry.shape, dtype=dtype)
    try:
        with _lock, path.open("rb") as file:
            if (mapping := _mappings.get(path)) is None:
                mapping = _mappings[path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return torch.frombuffer(mapping, dtype=dtype, count=count, offset=entry.span.start).view(entry.shape)
    except (OSError, ValueError) as error:
        raise DinError(f"{path} is missing, truncated or damaged: {error}") from None


def release_pages() -> None:
    """Every view stays valid: a page that is read again comes back from the system's cache, or the file."""
    with _lock:
        for mapping in _mappings.values():
            mapping.madvise(mmap.MADV_DONTNEED)


def slabs(tensor: Tensor, multiple: int = 1) -> Iterator[tuple[int, Tensor]]:
    """A few rows at a time, with the number of the first. Each slab's pages are released after its turn."""
    rows = multiple * max(1, SLAB_BYTES // max(1, multiple * tensor[:1].nbytes))
    for start in range(0, len(tensor), rows):
        yield start, tensor[start : start + rows]
        release_pages()


def copy_of(parts: Sequence[Tensor], device: torch.device, dtype: torch.dtype) -> Tensor:
    """A new tensor with the rows of each part in turn."""
    sizes = [len(part) for part in parts]
    whole = torch.empty(sum(sizes), *parts[0].shape[1:], device=device, dtype=dtype)
    for part, place in zip(parts, whole.split(sizes), strict=True):
        for start, slab in slabs(part):
            place[start : start + len(slab)] = slab
    return whole


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Like `torch.cat`, but a sole part is not copied."""
    return copy_of(parts, parts[0].device, parts[0].dtype) if parts[1:] else parts[0]
