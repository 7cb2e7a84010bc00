"""The parts of a chat request: messages, tools and the format of the answer."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    Tag,
    field_validator,
    model_validator,
)

Json = dict[str, Any]
# Nothing in it needs escaping, in JSON or in a grammar.
FunctionName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:/-]{1,128}$")]
FEW_FIELDS = 64


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _has_one_unknown_at_most(cls, fields: Any) -> Any:
        """One is enough to refuse it, and an error for each of a million would take seconds."""
        if not isinstance(fields, dict) or len(fields) <= FEW_FIELDS:
            return fields
        known = [field.alias or name for name, field in cls.model_fields.items()]
        unknown = next((name for name in fields if name not in known), None)
        return {name: fields[name] for name in (*known, unknown) if name in fields}


class TextPart(BaseModel):
    type: Literal["text"] = "text"
    text: str


def _text_of(part: Any) -> Any:
    kind = part.get("type", "text") if isinstance(part, dict) else None
    return part.get(kind) if kind in ("text", "refusal") else None


class CalledFunction(BaseModel):
    name: str
    arguments: str


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class Message(BaseModel):
    """Clients send back whatever an answer held, so unknown fields are let through."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | None = None
    name: str | None = None
    tool_calls: Annotated[list[ToolCall], Field(fail_fast=True)] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_only_text(cls, fields: Any) -> Any:
        for name in ("function_call", "audio"):
            if isinstance(fields, dict) and fields.get(name):
                raise ValueError(f"{name} is not supported")
        return fields

    @field_validator("content", mode="before", json_schema_input_type=str | list[TextPart] | None)
    @classmethod
    def _join_text_parts(cls, content: Any) -> Any:
        if not isinstance(content, list):
            return content
        texts = list(map(_text_of, content))
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("only parts of type text are supported")
        return "\n".join(map(str, texts))

    @model_validator(mode="after")
    def _fits_its_role(self) -> "Message":
        if self.role != "assistant" and self.content is None:
            raise ValueError(f"a {self.role} message needs content")
        if self.role != "assistant" and self.tool_calls:
            raise ValueError("only an assistant message has tool_calls")
        return self


class Function(Strict):
    name: FunctionName
    description: str | None = None
    parameters: Json | None = None
    strict: StrictBool | None = None


class Tool(Strict):
    type: Literal["function"]
    function: Function


class ChosenFunction(BaseModel):
    name: FunctionName


class NamedTool(Strict):
    type: Literal["function"]
    function: ChosenFunction


class AllowedTools(Strict):
    mode: Literal["auto", "required"]
    tools: Annotated[list[NamedTool], Field(min_length=1, fail_fast=True)]


class SomeTools(Strict):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


ToolChoice = Annotated[
    Annotated[Literal["none", "auto", "required"], Tag("mode")]
    | Annotated[NamedTool, Tag("function")]
    | Annotated[SomeTools, Tag("allowed_tools")],
    Discriminator(lambda choice: str(choice.get("type"))[:20] if isinstance(choice, dict) else "mode"),
]


class JsonSchema(Strict):
    name: str | None = None
    description: str | None = None
    schema_: Json = Field(default={}, alias="schema")
    strict: StrictBool | None = None  # the answer follows the schema either way


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field json_schema go together")
        return self

    @property
    def wanted_schema(self) -> Json | None:
        if self.json_schema:
            return self.json_schema.schema_
        return {"type": "object"} if self.type == "json_object" else None
