"""`din serve` from an installation, in an environment that has this one's libraries but not the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

import openai
import pytest
from numba.core.caching import UserWideCacheLocator

from din.bench.processes import Server
from din.execution.kernel_cache import kernel_cache
from tests.support.models import tokens_of

ROOT = Path(__file__).parents[2]
PACKAGES = {"din": ROOT / "runtime/din", "din_operator": ROOT / "operator/din_operator"}
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")
KERNELS = "din/execution/kernels"


def run(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what git ignores is missed here too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("runtime", "operator"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message=all"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_serves_from_outside_the_checkout(way, repository, tmp_path, checkpoint, expected, monkeypatch):
    source, home = f"git+{repository.as_uri()}", tmp_path / "env"
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
        [source] = tmp_path.glob("*.whl")
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    # The .pth files in a folder that a .pth names are not read, and so the editable install is not seen.
    libraries = {str(Path(find_spec(name).origin).parents[1]) for name in ("hatchling", "pip", "torch")}
    (site / "libraries.pth").write_text("\n".join(libraries))
    for variable in ("PYTHONPATH", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.chdir(tmp_path)
    run(home / "bin/python", "-m", "pip", "install", *OFFLINE, "--no-compile", "--ignore-installed", source)

    for name, folder in PACKAGES.items():
        assert files_in(site / name) == files_in(folder)
    assert list(site.glob("din-*.dist-info/licenses/LICENSE"))
    run(home / "bin/python", "-c", f"import din; assert din.__file__.startswith({str(site)!r})")

    # Numba takes a compiled kernel only for a source file of the same content, so the checkout's will do.
    cache = site / KERNELS / "__pycache__"
    if way == "wheel":  # read-only, even for root: there can be no folder of this name
        cache.touch()
        subfolder = UserWideCacheLocator.get_suitable_cache_subpath(cache)
        cache = tmp_path / "cache/numba" / subfolder
    shutil.copytree(ROOT / "runtime" / KERNELS / "__pycache__", cache, ignore=shutil.ignore_patterns("*.pyc"))
    compiled, installed = set(cache.glob("*.nbc")), files_in(site)

    command = [home / "bin/din", "serve", checkpoint(), "--stages=1", "--dtype=float32", "--port=0"]
    with Server(list(map(str, command)), {"XDG_CACHE_HOME": str(tmp_path / "cache")}) as server:
        url = server.await_line(r"^Serving .* at (\S+/v1)")[1]
        with openai.OpenAI(base_url=url, api_key="none") as client:
            reply = client.completions.create(
                model=str(checkpoint()), prompt=[5, 6, 7], max_tokens=4, temperature=0
            )
    assert tokens_of(reply.choices[0].text) == expected([5, 6, 7], 4)
    assert (set(cache.glob("*.nbc")), files_in(site)) == (compiled, installed)


def test_with_nowhere_to_write_no_cache_is_asked_for(tmp_path, monkeypatch):
    """Numba would refuse to define the kernels."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "new"))
    assert kernel_cache() == tmp_path / "new"
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert kernel_cache() is None
