"""What may be said of an error that arose while someone's tokens were being computed."""

import logging
import re
import traceback

import torch

from din.errors import DinError
from din.execution.batch import BadInput

_WITHOUT_DATA = (BadInput, DinError, MemoryError, torch.OutOfMemoryError)

log = logging.getLogger(__name__)


def summary(error: Exception) -> str:
    """Libraries quote the index or value that they stumbled on, so their numbers are left out."""
    text = (
        str(error)
        if isinstance(error, _WITHOUT_DATA)
        else re.sub(r"(?<![A-Za-z\d])\d[\w.]*", "#", str(error))
    )
    return f"{type(error).__name__}: {text}"


def log_failure(work: str, error: Exception) -> None:
    """As `log.exception`, which would quote the error and its causes."""
    log.error("%s failed\n%s%s", work, "".join(traceback.format_tb(error.__traceback__)), summary(error))
