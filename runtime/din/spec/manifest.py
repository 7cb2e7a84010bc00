"""Reads settings from outside a cluster: the manifest that `kubectl apply` takes, or the command line."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from din.errors import DinError
from din.spec.cascade import CascadeSettings
from din.spec.machines import MachineSpec
from din.spec.resources import InferenceNetwork, NetworkSpec, ShardGroup
from din.spec.scheduling import SchedulerSettings


@dataclass(frozen=True)
class Manifest:
    network: InferenceNetwork
    groups: list[ShardGroup]
    documents: list[dict[str, Any]]

    def named(self, kind: str) -> dict[str, dict[str, Any]]:
        """The documents of this kind, as they were written."""
        return {
            str(each["metadata"].get("name")): each
            for each in self.documents
            if each.get("kind") == kind and isinstance(each.get("metadata"), dict)
        }


def load_manifest(path: Path) -> Manifest:
    """The file has one InferenceNetwork, and may have other documents, such as a Secret or a claim."""
    documents = [each for each in _read_yaml(path) if isinstance(each, dict)]
    networks = [each for each in documents if each.get("kind") == "InferenceNetwork"]
    if len(networks) != 1:
        raise DinError(
            f"{path} must hold one document with `kind: InferenceNetwork`, but has {len(networks)}"
        )
    with _explaining(f"{path}: "):
        network = InferenceNetwork.model_validate(networks[0], by_name=False)
    with _explaining(f"{path}: a ShardGroup's "):
        written = (each for each in documents if each.get("kind") == "ShardGroup")
        groups = [ShardGroup.model_validate(each, by_name=False) for each in written]
    return Manifest(network, groups, documents)


def load_network(path: Path) -> InferenceNetwork:
    network = load_manifest(path).network
    if network.spec.replicas == 0:
        raise DinError(f"{path}: spec.replicas: outside a cluster, 0 leaves nothing to serve")
    return network


def load_machines(path: Path) -> list[MachineSpec]:
    """A list of them. It may be in several documents, or be what several runs of `din measure` printed."""
    documents = [each for each in _read_yaml(path) if each is not None]
    if not all(isinstance(each, list) for each in documents):
        raise DinError(f"{path} must be a list of machines, each with a name and its memory")
    with _explaining(f"{path}: machine "):
        machines = TypeAdapter(list[MachineSpec]).validate_python([*chain(*documents)], by_name=False)
    for name, count in Counter(machine.name for machine in machines).items():
        if count > 1:
            raise DinError(f"{path} has {count} machines named {name}")
    return machines


def parse_spec(fields: dict[str, object]) -> NetworkSpec:
    with _explaining(""):
        return NetworkSpec.model_validate(fields)


def parse_cascade(fields: dict[str, object]) -> CascadeSettings:
    with _explaining("cascade."):
        return CascadeSettings.model_validate(fields)


def parse_settings(text: str) -> SchedulerSettings:
    with _explaining("--settings: "):
        return SchedulerSettings.model_validate_json(text)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """PyYAML would silently keep the last of a repeated key."""
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path) -> list[Any]:
    try:
        return list(yaml.load_all(path.read_bytes(), _Loader))
    except OSError as error:
        raise DinError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:  # ValueError is for a date such as 2025-13-01
        raise DinError(f"{path} is not valid YAML: {_one_line(error)}") from None


@contextmanager
def _explaining(prefix: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise DinError(prefix + "; ".join(map(_explain, error.errors()))) from None


def _one_line(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        mark = error.problem_mark
        lines = (mark.buffer or "").splitlines()
        for number in range(
            max(0, mark.line - 1), min(mark.line + 1, len(lines))
        ):  # it is noticed a line late
            if "\xa0" in lines[number].partition("#")[0]:
                return (
                    f"line {number + 1} has a no-break space, as text from a web page may; use plain spaces"
                )
        problem = "a tab; indent with spaces" if "'\\t'" in str(error.problem) else error.problem
        return f"line {mark.line + 1}: {problem}"
    return str(error).splitlines()[0]


def _explain(error: ErrorDetails) -> str:
    plainer = {"extra_forbidden": "unknown field", "model_type": "should be a mapping of fields"}
    message = plainer.get(error["type"], error["msg"].removeprefix("Value error, "))
    if error["type"] == "int_type" and isinstance(error["input"], str):
        message += ", without quotes"
    return f"{'.'.join(map(str, error['loc']))}: {message}".removeprefix(": ")
