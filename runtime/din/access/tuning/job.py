"""What is known of a job, as it is stored and as OpenAI's clients read it."""

from typing import Literal

from pydantic import BaseModel

from din.access.messages import Json
from din.access.tuning.records import Record
from din.scheduling.tuning.course import Recipe

Status = Literal["validating_files", "queued", "running", "succeeded", "failed", "cancelled"]


class Failure(BaseModel, frozen=True):
    code: str
    message: str
    param: str | None = None


class Trained(BaseModel, frozen=True):
    """Stored before the adapter is published."""

    folder: str  # within the job's own
    version: str | None  # None if the network had no room to open it
    steps: int
    tokens: int
    train_loss: float | None
    valid_loss: float | None
    result_files: list[str]


class Job(Record, frozen=True):
    model: str
    name: str  # that the adapter is served under
    replaces: str | None  # the version that had the name when the job was made
    training_file: str
    validation_file: str | None
    recipe: Recipe
    metadata: dict[str, str] | None
    status: Status = "validating_files"
    trained: Trained | None = None
    error: Failure | None = None
    finished_at: int | None = None

    @property
    def files(self) -> dict[str, str]:
        """By the parameter that names each."""
        given = {"training_file": self.training_file, "validation_file": self.validation_file}
        return {param: file for param, file in given.items() if file is not None}

    def card(self, estimated_finish: int | None = None) -> Json:
        recipe, trained = self.recipe, self.trained if self.finished_at else None
        hyperparameters = {
            "n_epochs": recipe.epochs,
            "batch_size": recipe.batch_size,
            "learning_rate_multiplier": round(recipe.learning_rate / Recipe().learning_rate, 9),
            "learning_rate": recipe.learning_rate,
            "rank": recipe.rank,
        }
        same = {
            "id",
            "model",
            "training_file",
            "validation_file",
            "metadata",
            "status",
            "error",
            "finished_at",
        }
        return self.model_dump(include=same) | {
            "object": "fine_tuning.job",
            "created_at": int(self.created_at),
            "estimated_finish": estimated_finish,
            "organization_id": "din",
            "user_provided_suffix": self.name,
            "fine_tuned_model": self.name if self.status == "succeeded" else None,
            "seed": recipe.seed,
            "hyperparameters": hyperparameters,
            "method": {"type": "supervised", "supervised": {"hyperparameters": hyperparameters}},
            "integrations": [],
            "result_files": trained.result_files if trained else [],
            "trained_tokens": trained and trained.tokens,
        }

    def checkpoints(self) -> list[Json]:
        """Only the last can be served, so only that is listed."""
        if self.status != "succeeded" or not (trained := self.trained):
            return []
        metrics = {"step": trained.steps, "train_loss": trained.train_loss}
        return [
            {
                "id": self.id.replace("ftjob", "ftckpt"),
                "object": "fine_tuning.job.checkpoint",
                "created_at": self.finished_at,
                "fine_tuning_job_id": self.id,
                "fine_tuned_model_checkpoint": self.name,
                "step_number": trained.steps,
                "metrics": metrics | {"full_valid_loss": trained.valid_loss},
            }
        ]
