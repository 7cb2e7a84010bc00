"""Where each tensor lies in a safetensors file: a length, a header of that length, and then the data."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from din.errors import DinError

LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000  # the format's own limit


class Entry(NamedTuple):
    dtype: str
    shape: list[int]
    span: range  # of bytes in the file

    def spans_of(self, rows: Sequence[range] | None) -> list[range]:
        """The bytes of these ranges of the first dimension; of the whole tensor for None."""
        if rows is None or not self.shape or not self.span:
            return [self.span]
        size = len(self.span) // self.shape[0]
        return [self.span[each.start * size : each.stop * size] for each in rows]


Header = dict[str, Entry]


def data_offset(first_bytes: bytes) -> int:
    return LENGTH_BYTES + int.from_bytes(first_bytes, "little")


def read_header(path: Path) -> Header:
    try:
        # The library checks the header against itself and the file's size, but keeps the offsets to itself.
        with safe_open(path, framework="numpy"), path.open("rb") as file:
            offset = data_offset(file.read(LENGTH_BYTES))
            described = json.loads(file.read(offset - LENGTH_BYTES))
    except (SafetensorError, OSError) as error:
        raise DinError(f"{path} is missing, truncated or damaged: {error}") from None
    return {
        name: Entry(each["dtype"], each["shape"], range(*(offset + end for end in each["data_offsets"])))
        for name, each in described.items()
        if name != "__metadata__"
    }
