"""Errors in OpenAI's shape."""

from typing import Any

from pydantic import ValidationError
from starlette.responses import JSONResponse

RETRY_AFTER_SECONDS = 5


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        # A message may quote the request, and a lone surrogate there cannot be encoded.
        message = message.encode(errors="replace").decode()
        self.body: dict[str, Any] = {
            "error": {"message": message, "type": kind, "param": param, "code": code}
        }

    @classmethod
    def unavailable(cls, reason: str) -> "ApiError":
        return cls(503, f"the model cannot be served now: {reason}", code="model_unavailable")

    @classmethod
    def invalid(cls, error: ValidationError) -> "ApiError":
        problem = error.errors(include_input=False, include_url=False)[0]
        param = ".".join(map(str, problem["loc"]))
        message = (
            "this parameter is not supported" if problem["type"] == "extra_forbidden" else problem["msg"]
        )
        return cls(400, f"{param or 'the body'}: {message.removeprefix('Value error, ')}", param or None)

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(RETRY_AFTER_SECONDS)}}
        return JSONResponse(self.body, self.status, headers.get(self.status))
