"""The range of layers that one stage holds."""

from typing import NamedTuple


class LayerRange(NamedTuple):
    """Counted from 0, with both ends included."""

    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.start}-{self.end}"

    def __and__(self, other: "LayerRange") -> "LayerRange":
        return LayerRange(max(self.start, other.start), min(self.end, other.end))

    @property
    def indices(self) -> range:
        return range(self.start, self.end + 1)
