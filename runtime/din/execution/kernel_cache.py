"""Where Numba can keep the compiled kernels, and under which names."""

import hashlib
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from din.machine import is_writable
from din.transport.steps import PAGE_TOKENS

KERNELS = Path(__file__).with_name("kernels")


def kernel_cache() -> Path | None:
    """The first that can be written, in Numba's own order. With none, it would refuse to define a kernel."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111  # never raises
    places = (
        os.environ.get("NUMBA_CACHE_DIR"),
        KERNELS / "__pycache__",
        f"{users}/numba",
    )
    return next((Path(place) for place in places if place and is_writable(Path(place))), None)


def named_by_sources(function: Callable[..., Any], folder: Path = KERNELS) -> Callable[..., Any]:
    """Numba finds a kernel by its name and its own file, and would miss a change to what that imports."""
    function.__qualname__ += f"_{digest_of_sources(folder)}"
    return function


@cache
def digest_of_sources(folder: Path) -> str:
    digest = hashlib.sha256(str(PAGE_TOKENS).encode())
    for file in sorted(folder.glob("*.py")):
        if not file.name.startswith(("cuda", "portable")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
