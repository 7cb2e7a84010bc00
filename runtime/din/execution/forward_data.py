"""Looks at the header of a `Forward` call's data, before any tensor is made of it."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from din.execution.batch import BadInput
from din.execution.header import LENGTH_BYTES, data_offset
from din.transport.steps import MAX_STEP_TOKENS, largest_tensor

MAX_HEADER_BYTES = 2**16


class _Entry(BaseModel):
    dtype: Literal["I64", "F32", "BF16", "F16"]
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=2)


_HEADER = TypeAdapter(dict[str, object])


def check_forward_data(data: bytes, width: int) -> None:
    """safetensors holds the shape against the size, and the runner against the layer."""
    offset = data_offset(data[:LENGTH_BYTES])
    if len(data) - offset > largest_tensor(width):
        raise BadInput(f"data is larger than the activations of {MAX_STEP_TOKENS} tokens")
    try:
        header = _HEADER.validate_json(data[LENGTH_BYTES : min(offset, MAX_HEADER_BYTES)])
        [entry] = (each for name, each in header.items() if name != "__metadata__")
        _Entry.model_validate(entry)
    except ValueError:
        raise BadInput(
            "data must be a safetensors file with exactly one tensor, of at most two dimensions, "
            "and of int64, float32, bfloat16 or float16"
        ) from None
