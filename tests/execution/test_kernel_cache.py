"""Numba's cache across an upgrade, on a kernel that is quick to compile."""

import runpy

import numba

from din.execution.kernel_cache import digest_of_sources

SOURCE = """
from pathlib import Path
from numba import njit
from din.execution.kernel_cache import named_by_sources

FOLDER = Path(__file__).parent
LANES = int((FOLDER / "tiles.py").read_text())  # stands for an import

def lanes():
    return LANES

kernel = njit(cache=True)(named_by_sources(lanes, FOLDER))
outcome = kernel(), "loaded" if kernel.stats.cache_hits else "compiled"
"""


def test_a_kernel_is_compiled_again_only_when_a_file_beside_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (file := tmp_path / "cpu_lanes.py").write_text(SOURCE)
    for lanes, how in [(8, "compiled"), (8, "loaded"), (16, "compiled")]:
        (tmp_path / "tiles.py").write_text(str(lanes))
        digest_of_sources.cache_clear()  # as in a new process
        assert runpy.run_path(str(file), run_name="cpu_lanes")["outcome"] == (lanes, how)
