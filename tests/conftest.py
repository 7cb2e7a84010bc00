import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import settings

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
# On busy cores, OpenMP's threads would spend most of the time spinning for one another.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
for variable in ("DIN_API_KEY", "DIN_TOKEN", "DIN_IDENTITY", "DIN_LOG_FORMAT", "OTEL_EXPORTER_OTLP_ENDPOINT"):
    os.environ.pop(variable, None)
_state = TemporaryDirectory(prefix="din-tests-")  # for the user's secret, which is not to be the real one
os.environ["XDG_STATE_HOME"] = os.environ["XDG_DATA_HOME"] = _state.name
if not Path("/dev/nvidiactl").exists():  # Triton reads this once, when anything first imports it
    os.environ.setdefault("TRITON_INTERPRET", "1")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a random checkpoint of this architecture."""
    from tests.support.models import make_checkpoint

    return cache(lambda kind="llama": make_checkpoint(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="session")
def expected(checkpoint):
    """The tokens that transformers generates."""
    from tests.support.models import greedy, load_reference

    reference = cache(lambda kind: load_reference(checkpoint(kind)))
    cached = cache(lambda prompt, count, kind: greedy(reference(kind), list(prompt), count))
    return lambda prompt, count, kind="llama": cached(tuple(prompt), count, kind)


@pytest.fixture(scope="session")
def _compiled_kernels():
    """Under the product's lock, since the tests run in two processes that share Numba's cache."""
    from din.execution.linear import compile_for_every_dtype

    compile_for_every_dtype()


def _needs_kernels(item):
    return item.path.parent.name in ("execution", "serving")


@pytest.fixture(autouse=True)
def _kernels_where_needed(request):
    if _needs_kernels(request.node) and "NUMBA_CACHE_DIR" not in os.environ:
        request.getfixturevalue("_compiled_kernels")


def pytest_collection_modifyitems(items):
    """One process compiles the kernels, and meanwhile the other has tests that do not wait for them."""
    first = next((item.path for item in items if _needs_kernels(item)), None)
    items.sort(key=lambda item: (item.path != first, _needs_kernels(item)))
