"""What is declared about the package, beside what it does."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
# Each must be of the release that the library beside it brings, so it is left to that one.
BROUGHT_BY = {"llvmlite": "numba", "triton": "torch", "starlette": "fastapi", "pydantic-core": "pydantic"}
BROUGHT_BY |= {"opentelemetry-api": "opentelemetry-sdk"}


def imported_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for match in re.finditer(
            r"^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*(?: as \w+)?(?:  #.*)?$)",
            path.read_text(),
            re.M,
        ):
            yield match[1] or match[2]


@pytest.mark.parametrize(
    ("folder", "declared"),
    [
        ("runtime", PROJECT["project"]["dependencies"]),
        ("operator", PROJECT["project"]["dependencies"]),
        ("operator", PROJECT["dependency-groups"]["operator"]),
    ],
    ids=["runtime", "operator", "operator's image"],
)
def test_every_import_is_declared(folder, declared, providers):
    have = {canonicalize_name(Requirement(each).name) for each in declared}
    have |= {name for name, parent in BROUGHT_BY.items() if parent in have}
    foreign = set(imported_in(folder)) - {*sys.stdlib_module_names, "din", "din_operator"}
    assert foreign
    assert [
        name for name in foreign if not have & set(map(canonicalize_name, providers.get(name, [name])))
    ] == []


@pytest.fixture(scope="module")
def providers():
    return packages_distributions()


def test_the_chart_and_its_images_have_the_version_of_the_package():
    chart, values = (
        yaml.safe_load((ROOT / f"charts/din/{name}.yaml").read_text()) for name in ("Chart", "values")
    )
    images = values["operator"]["image"], values["runtime"]["cpuImage"], values["runtime"]["cudaImage"]
    versions = {chart["version"], chart["appVersion"], *(image.partition(":")[2] for image in images)}
    assert versions == {PROJECT["project"]["version"]}


def test_help_imports_nothing_but_typer_and_a_little_of_din():
    """Anything heavier belongs in a command's body. benchmarks/start.py has the time."""
    script = (
        "import atexit, sys, typer; before = set(sys.modules); from din.cli.main import main;"
        "atexit.register(lambda: print(set(sys.modules) - before, file=sys.stderr)); main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True
    )
    assert "doctor" in done.stdout
    assert "...\n" not in done.stdout.partition("Commands:")[2], "a command's first sentence is cut short"
    packages = {name.partition(".")[0] for name in ast.literal_eval(done.stderr)}
    assert packages - sys.stdlib_module_names <= {"din", "typer"}
    assert not packages & {"asyncio", "http", "ssl"}
