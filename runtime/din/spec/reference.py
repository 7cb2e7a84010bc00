"""Writes the reference page from the schemas that the API server is given."""

from collections.abc import Iterator

from din.spec.crd import Json, structural_schema
from din.spec.resources import InferenceNetwork, ShardGroup
from din.spec.schema import API_VERSION, RULES_KEY

# Their fields are listed elsewhere.
_REPEATS = ("status.model.source", "status.prefill", "status.outgoing", "status.retired")


def reference_page() -> str:
    lines = [
        "# Resource reference",
        "",
        f"Both resources are namespaced, with `apiVersion: {API_VERSION}`. [Kubernetes](kubernetes.md) shows",
        "them in use.",
    ]
    for resource in (InferenceNetwork, ShardGroup):
        schema = structural_schema(resource)
        spec, status = (list(_fields(schema["properties"][part], part)) for part in ("spec", "status"))
        lines += ["", f"## {resource.__name__}", "", schema["description"], ""]
        lines += ["| Field | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
        for path, field, required in spec:
            default = "required" if required else f"`{field['default']}`" if "default" in field else ""
            lines.append(f"| `{path}` | {_type(field)} | {default} | {field['description']} |")

        lines += ["", "The API server also checks these rules:", ""]
        checked = [("metadata.name", schema), ("spec", schema["properties"]["spec"])]
        for path, field in checked + [(path, field) for path, field, _ in spec]:
            lines += [f"- `{path}`: {rule['message']}." for rule in field.get(RULES_KEY, [])]

        lines += ["", "| Status field | Type | Meaning |", "| --- | --- | --- |"]
        lines += [f"| `{path}` | {_type(field)} | {field['description']} |" for path, field, _ in status]
    return "\n".join(lines) + "\n"


def _fields(parent: Json, prefix: str) -> Iterator[tuple[str, Json, bool]]:
    """Each field's path, its schema and whether it is required. Required fields come first."""
    if "items" in parent:
        parent, prefix = parent["items"], f"{prefix}[]"
    required = parent.get("required", [])
    for name, field in sorted(parent.get("properties", {}).items(), key=lambda item: item[0] not in required):
        yield f"{prefix}.{name}", field, name in required
        if f"{prefix}.{name}" not in _REPEATS:
            yield from _fields(field, f"{prefix}.{name}")


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "items" in field:
        return f"list of {field['items']['type']}s"
    if "additionalProperties" in field:
        return f"map of {field['additionalProperties']['type']}s"
    if "maximum" in field:
        return f"{field['type']}, {field['minimum']:.10g} to {field['maximum']:.10g}"
    return str(field["type"])
