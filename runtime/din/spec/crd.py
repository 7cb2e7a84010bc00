"""Turns a resource's pydantic model into its CustomResourceDefinition."""

from copy import deepcopy
from typing import Any

from din.spec.resources import InferenceNetwork, Resource, ShardGroup
from din.spec.schema import GROUP, VERSION

Json = dict[str, Any]


def _column(name: str, type: str, path: str, wide: bool = False) -> Json:
    return {"name": name, "type": type, "jsonPath": path} | ({"priority": 1} if wide else {})


_READY = '.status.conditions[?(@.type=="Ready")]'
_COMMON_COLUMNS = [
    _column("Ready", "string", f"{_READY}.status"),
    _column("Reason", "string", f"{_READY}.reason"),
    _column("Age", "date", ".metadata.creationTimestamp"),
    _column("Message", "string", f"{_READY}.message", wide=True),
]


def definitions() -> list[Json]:
    network_columns = [
        _column("Model", "string", ".spec.model['id','path']"),
        _column("Device", "string", ".status.device"),
        _column("Stages", "integer", ".status.stages"),
        _column("Replicas", "integer", ".status.replicas"),  # under autoscaling, the spec's says nothing
    ]
    group_columns = [
        _column("Network", "string", ".spec.network"),
        _column("First", "integer", ".spec.layerStart"),
        _column("Last", "integer", ".spec.layerEnd"),
        _column("Ranks", "integer", ".spec.tensorParallel"),
        _column("Memory", "string", ".spec.memory"),
        _column("Role", "string", ".spec.role"),
        _column("Replicas", "integer", ".spec.replicas"),
    ]
    return [
        _definition(InferenceNetwork, ["din"], network_columns),
        _definition(ShardGroup, [], group_columns),
    ]


def _definition(resource: type[Resource], short_names: list[str], columns: list[Json]) -> Json:
    kind = resource.__name__
    names = {"kind": kind, "singular": kind.lower(), "plural": f"{kind.lower()}s"}
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}, "scale": scale},
        "additionalPrinterColumns": [*columns, *_COMMON_COLUMNS],
        "schema": {"openAPIV3Schema": structural_schema(resource)},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{names['plural']}.{GROUP}",
            # Removing a CRD deletes every resource of its kind, which `helm uninstall` must not do.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": names | ({"shortNames": short_names} if short_names else {}),
            "versions": [version],
        },
    }


def structural_schema(resource: type[Resource]) -> Json:
    """The subset of JSON Schema that Kubernetes takes: no references, no unions and no nulls."""
    schema = resource.model_json_schema()
    root = _flatten(schema, schema.pop("$defs"))
    # The API server has its own schema for these.
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    root["required"] = ["spec"]
    return root


def _flatten(node: Json, named: Json) -> Json:
    node = dict(node)
    if "anyOf" in node:
        (option,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = option | node
    if "$ref" in node:
        node = deepcopy(named[node.pop("$ref").rpartition("/")[2]]) | node

    node.pop("title", None)
    if node.get("default") in (None, [], {}) or "properties" in node:  # an object's fields have their own
        node.pop("default", None)
    if node.get("additionalProperties") is False:  # implied: the API server knows no other fields
        del node["additionalProperties"]
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "properties" in node:
        node["properties"] = {name: _flatten(field, named) for name, field in node["properties"].items()}
    if "items" in node:
        node["items"] = _flatten(node["items"], named)
    return node
