"""The API's description, made from the classes that check its requests."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version

from pydantic.json_schema import models_json_schema

from din.access.bodies import Body
from din.access.messages import Json
from din.access.routes import Route

_JSON: Json = {"application/json": {"schema": {"type": "object"}}}
_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"required": ["message", "type"]}}}
_REFUSAL = {
    "description": "An error, as OpenAI words it.",
    "content": {"application/json": {"schema": _ERROR}},
}


def describe_api(posts: Mapping[str, type[Body]], gets: Iterable[str], added: Sequence[Route]) -> Json:
    kinds = [*posts.values(), *(route.body for route in added if route.body)]
    bodies, definitions = models_json_schema(
        [(kind, "validation") for kind in kinds], ref_template="#/components/schemas/{model}"
    )
    paths: Json = {path: {"get": _operation(_JSON | {"text/plain": {}})} for path in gets}
    for path, kind in posts.items():
        body = {"required": True, "content": {"application/json": {"schema": bodies[kind, "validation"]}}}
        paths[path] = {"post": {"requestBody": body} | _operation(_JSON | {"text/event-stream": {}})}
    for route in added:
        schema = bodies[route.body, "validation"] if route.body else None
        path = re.sub(r":\w+}", "}", route.path)
        paths.setdefault(path, {})[route.method.lower()] = _describe_route(route, schema)
    return {
        "openapi": "3.1.0",
        "info": {"title": "DIN", "version": version("din")},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_route(route: Route, schema: Json | None) -> Json:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)", route.path)
    ]
    content: Json = {"application/json": {"schema": schema}} if schema else {}
    if route.form:
        fields = {name: {"type": "string"} for name in route.form}
        content["multipart/form-data"] = {"schema": {"type": "object", "properties": fields}}
    return (
        {"parameters": parameters}
        | ({"description": "Needs an admin key."} if route.admin else {})
        | ({"requestBody": {"required": True, "content": content}} if content else {})
        | _operation({kind: _JSON.get(kind, {}) for kind in route.answers})
    )


def _operation(content: Json) -> Json:
    return {"responses": {"200": {"description": "The answer.", "content": content}, "default": _REFUSAL}}
