"""What every part of a resource has in common."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from din.spec.quantity import MEMORY_ADVICE, MEMORY_PATTERN

ApiVersion = Literal["din.dev/v1alpha1"]
API_VERSION: str = get_args(ApiVersion)[0]
GROUP, VERSION = API_VERSION.split("/")
RULES_KEY = "x-kubernetes-validations"

DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
ObjectName = Annotated[str, Field(max_length=253, pattern=rf"^{DNS_LABEL}(\.{DNS_LABEL})*$")]

# Leaves room for the suffixes of its children, whose names must fit in a label's 63 characters.
MAX_NETWORK_NAME = 48
NETWORK_NAME_PATTERN = "^[a-z]([-a-z0-9]*[a-z0-9])?$"
NetworkName = Annotated[str, Field(max_length=MAX_NETWORK_NAME, pattern=NETWORK_NAME_PATTERN)]


class Schema(BaseModel):
    """camelCase in YAML and snake_case in Python. A field's docstring is its published description."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def rules(*checks: tuple[str, str]) -> dict[str, Any]:
    """Checks for the API server: each is a CEL expression, and the message for when it is false."""
    return {RULES_KEY: [{"rule": rule, "message": message} for rule, message in checks]}


def keyed_by(field: str) -> dict[str, Any]:
    """For a list, in which the API server then allows each value of this field once."""
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [field]}


# The rule only adds words: for a pattern, the API server's message is the pattern.
_IS_MEMORY = rules((f"self.matches(r'{MEMORY_PATTERN}')", MEMORY_ADVICE))
Memory = Annotated[str, Field(max_length=20, pattern=MEMORY_PATTERN, json_schema_extra=_IS_MEMORY)]
