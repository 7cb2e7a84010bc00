"""How a cascade's small model, or else a draft, learns from a larger model's answers."""

from typing import Annotated

from pydantic import Field, StrictInt

from din.spec.schema import Schema

NEEDS_PUPIL = "learning needs a cascade or a draft"


class LearningSettings(Schema):
    retention_hours: Annotated[StrictInt, Field(ge=1, le=87_600)] = 720
    """How long an example is kept. When an API key's last one has gone, its adapters go too."""
    max_examples: Annotated[StrictInt, Field(ge=100, le=20_000)] = 2000
    """How many examples are kept for each API key. The oldest go first, and corrections last."""
    max_tokens: Annotated[StrictInt, Field(ge=16, le=32_768)] = 1024
    """An example with more tokens, in its prompt and answer together, is not kept."""
    round_after: Annotated[StrictInt, Field(ge=0, le=20_000)] = 200
    """How many new examples of one API key start a round, or half of `maxExamples` if that is less. With
    0, only a call does."""
    spot_checks: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of the requests that the small model is sure of which is passed on all the same. Without
    them, nothing shows where it is sure and wrong. For a cascade only."""
    min_agreement: Annotated[float, Field(ge=0, le=0.99)] = 0.8
    """How well the answers that a candidate would keep must agree with the held-out ones, on average.
    For a cascade only."""
    epochs: Annotated[StrictInt, Field(ge=1, le=100)] | None = None
    """Passes over the examples in a round. By default as in a fine-tuning job."""
    learning_rate: Annotated[float, Field(ge=0.000001, le=1)] | None = None
    """The peak of the learning rate. By default as in a fine-tuning job."""
