"""Where Numba can keep the compiled kernels."""

import os
from pathlib import Path

from din.machine import is_writable


def kernel_cache() -> Path | None:
    """The first that can be written, in Numba's own order. With none, it would refuse to define a kernel."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  # never raises
    places = (
        os.environ.get("NUMBA_CACHE_DIR"),
        Path(__file__).with_name("kernels") / "__pycache__",
        f"{users}/numba",
    )
    return next((Path(place) for place in places if place and is_writable(Path(place))), None)
