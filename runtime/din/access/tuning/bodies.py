"""What a call to the files or the jobs may ask for. What is not understood is refused, never ignored."""

import secrets
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictInt, field_validator, model_validator

from din.access.messages import Strict
from din.scheduling.tuning.course import Recipe
from din.transport.peft import MAX_RANK

MAX_FILE_BYTES = 128 * 2**20
MAX_PAGE = 10_000

_Auto = BeforeValidator(lambda value: None if value == "auto" else value)


class Hyperparameters(Strict):
    n_epochs: Annotated[Annotated[StrictInt, Field(ge=1, le=100)] | None, _Auto] = None
    batch_size: Annotated[Annotated[StrictInt, Field(ge=1, le=256)] | None, _Auto] = None
    learning_rate_multiplier: Annotated[Annotated[float, Field(gt=0, le=100)] | None, _Auto] = None
    # OpenAI has neither of these.
    learning_rate: Annotated[Annotated[float, Field(gt=0, le=1)] | None, _Auto] = None
    rank: Annotated[Annotated[StrictInt, Field(ge=1, le=MAX_RANK)] | None, _Auto] = None

    @model_validator(mode="after")
    def _has_one_rate(self) -> Self:
        if self.learning_rate and self.learning_rate_multiplier:
            raise ValueError("give either learning_rate or learning_rate_multiplier")
        return self


class Supervised(Strict):
    hyperparameters: Hyperparameters | None = None


class Method(Strict):
    type: Literal["supervised"]
    supervised: Supervised | None = None

    @field_validator("type", mode="before")
    @classmethod
    def _is_supervised(cls, kind: Any) -> Any:
        if kind in ("dpo", "reinforcement"):
            raise ValueError(f"{kind} is not supported, only supervised")
        return kind


_Metadata = dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]]


class JobBody(Strict):
    model: str
    training_file: str
    validation_file: str | None = None
    suffix: str | None = None
    seed: Annotated[StrictInt, Field(ge=0, lt=2**63)] | None = None
    metadata: Annotated[_Metadata, Field(max_length=16)] | None = None
    hyperparameters: Hyperparameters | None = None
    method: Method | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_what_changes_nothing(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and not fields.get("integrations"):
            return {name: value for name, value in fields.items() if name != "integrations"}
        return fields

    @model_validator(mode="after")
    def _has_them_once(self) -> Self:
        if newer := self.method and self.method.supervised and self.method.supervised.hyperparameters:
            if self.hyperparameters not in (None, newer):
                raise ValueError("give either hyperparameters or method.supervised.hyperparameters")
            self.hyperparameters = newer
        return self

    def recipe(self) -> Recipe:
        asked = self.hyperparameters or Hyperparameters()
        fields = {
            "epochs": asked.n_epochs,
            "batch_size": asked.batch_size,
            "learning_rate": asked.learning_rate
            or Recipe().learning_rate * (asked.learning_rate_multiplier or 1),
            "rank": asked.rank,
            "seed": secrets.randbits(31) if self.seed is None else self.seed,
        }
        return Recipe.model_validate({name: value for name, value in fields.items() if value is not None})


class Page(Strict):
    after: str | None = None
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 20


class FilePage(Page):
    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = MAX_PAGE
    order: Literal["asc", "desc"] = "desc"
    purpose: str | None = None
