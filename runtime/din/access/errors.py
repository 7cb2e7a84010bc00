"""Errors in OpenAI's shape."""

import logging
from traceback import format_tb
from typing import Any

from pydantic import ValidationError
from starlette.responses import JSONResponse

RETRY_AFTER_SECONDS = 5

log = logging.getLogger(__name__)


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        code: str | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = {"www-authenticate": "Bearer"} if status == 401 else {}
        self.headers |= {"retry-after": str(retry_after)} if retry_after else {}
        kind = (
            "server_error"
            if status >= 500
            else "rate_limit_error"
            if status == 429
            else "invalid_request_error"
        )
        # A message may quote the request, and a lone surrogate there cannot be encoded.
        message = message.encode(errors="replace").decode()
        self.body: dict[str, Any] = {
            "error": {"message": message, "type": kind, "param": param, "code": code}
        }

    @classmethod
    def unavailable(cls, reason: str) -> "ApiError":
        return cls(
            503,
            f"the model cannot be served now: {reason}",
            code="model_unavailable",
            retry_after=RETRY_AFTER_SECONDS,
        )

    @classmethod
    def invalid(cls, error: ValidationError) -> "ApiError":
        problem = error.errors(include_input=False, include_url=False)[0]
        param = ".".join(str(part)[:100] for part in problem["loc"])
        message = (
            "this parameter is not supported" if problem["type"] == "extra_forbidden" else problem["msg"]
        )
        return cls(400, f"{param or 'the body'}: {message.removeprefix('Value error, ')}", param or None)

    @classmethod
    def unexpected(cls, error: Exception, request_id: str | None = None) -> "ApiError":
        """Logs where it happened, but not its message, which may quote a prompt."""
        where, about = "".join(format_tb(error.__traceback__)), {"request_id": request_id}
        log.error("a request failed with %s in\n%s", type(error).__name__, where, extra=about)
        return cls(500, "the scheduler failed; its log has the cause")

    def response(self) -> JSONResponse:
        return JSONResponse(self.body, self.status, self.headers)
