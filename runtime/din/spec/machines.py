"""A machine as `din measure` describes it and `din plan --machines` reads it."""

from typing import Annotated

from pydantic import Field, StrictInt

from din.spec.schema import Memory, Schema
from din.spec.sites import SiteName

_Rate = Annotated[float, Field(ge=1e-3, le=1e6)]

NODE_VARIABLE = "DIN_NODE"  # names the machine that an executor runs on


class MeasuredSpeed(Schema):
    gigabytes_per_second: _Rate
    """How fast it reads weights, when it multiplies one token by them."""
    teraflops: _Rate
    """How fast it multiplies many tokens."""


class Gpus(Schema):
    count: Annotated[StrictInt, Field(ge=1, le=64)] = 1
    memory: Memory
    """What an executor may use of each."""
    speed: MeasuredSpeed | None = None


class MachineSpec(Schema):
    name: Annotated[str, Field(min_length=1, max_length=253)]
    memory: Memory
    """What executors may use."""
    speed: MeasuredSpeed | None = None
    """Of all its cores together."""
    gpus: Gpus | None = None
    site: SiteName | None = None
