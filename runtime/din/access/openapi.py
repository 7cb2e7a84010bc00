"""The API's description, made from the classes that check its requests."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version

from pydantic.json_schema import models_json_schema

from din.access.bodies import Body
from din.access.messages import Json

_JSON: Json = {"application/json": {"schema": {"type": "object"}}}
_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"required": ["message", "type"]}}}
_REFUSAL = {
    "description": "An error, as OpenAI words it.",
    "content": {"application/json": {"schema": _ERROR}},
}


def describe_api(posts: Mapping[str, type[Body]], gets: Iterable[str]) -> Json:
    bodies, definitions = models_json_schema(
        [(kind, "validation") for kind in posts.values()], ref_template="#/components/schemas/{model}"
    )
    paths: Json = {path: {"get": _operation(_JSON | {"text/plain": {}})} for path in gets}
    for path, kind in posts.items():
        body = {"required": True, "content": {"application/json": {"schema": bodies[kind, "validation"]}}}
        paths[path] = {"post": {"requestBody": body} | _operation(_JSON | {"text/event-stream": {}})}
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


def _operation(content: Json) -> Json:
    return {"responses": {"200": {"description": "The answer.", "content": content}, "default": _REFUSAL}}
