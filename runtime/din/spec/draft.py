"""The small model that guesses the large one's tokens."""

from typing import Annotated

from pydantic import Field, StrictInt

from din.spec.choices import Quantization
from din.spec.model import ModelSpec
from din.spec.schema import Memory, Schema

# The draft's Hub token, where it is not the large model's.
TOKEN_VARIABLE = "DIN_DRAFT_HF_TOKEN"


class DraftSpec(Schema):
    model: ModelSpec
    """A small model with the same vocabulary. It runs beside the scheduler, on the CPU."""
    quantization: Quantization = Quantization.INT8
    """What its weights are rounded to. That changes no answer."""
    cpu: Annotated[StrictInt, Field(ge=1, le=1024)] | None = None
    """Whole cores for it: a CPU request and its thread count. By default it has one thread, and requests
    nothing."""
    memory: Memory | None = None
    """What it may use for weights, cache, learning and its own running. By default `2Gi` in a cluster, or
    `3Gi` if it learns, and elsewhere what it needs."""
