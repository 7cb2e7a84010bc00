"""A JSON file that names its format, so that a release does not misread a later one's."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from din.errors import DinError

FORMAT = 1


class Unreadable(DinError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}")
        self.reason = reason


class Damaged(Unreadable):
    pass


class Versioned(BaseModel, frozen=True):
    format: int = FORMAT

    @classmethod
    def read(cls, path: Path) -> Self:
        """Blocks."""
        data = path.read_bytes()
        try:
            if (found := Versioned.model_validate_json(data).format) > FORMAT:
                raise Unreadable(path, f"has the format {found}, from a newer DIN; this one reads {FORMAT}")
            return cls.model_validate_json(data)
        except ValidationError:  # whose text quotes the file
            raise Damaged(path, "is damaged") from None
