"""How every process writes its log: as text, or as a line of JSON for each record.

What a record is about goes in its `extra`, and becomes fields of the line.
"""

import json
import logging
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime

from din.errors import DinError
from din.terminal import plain_line, plain_text

FORMAT_VARIABLE = "DIN_LOG_FORMAT"
TEXT_FORMAT = "%(asctime)s %(levelname)s %(message)s"
# Such an id needs no quoting in a log, a header or a shell.
REQUEST_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}")

_JSON_START = '{"time":'
_NOT_EXTRA = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def is_json() -> bool:
    given = os.environ.get(FORMAT_VARIABLE, "").strip().lower() or "text"
    if given not in ("text", "json"):
        raise DinError(f"{FORMAT_VARIABLE} must be text or json, not {given!r}")
    return given == "json"


def configure(text_format: str = TEXT_FORMAT) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if is_json() else _Text(text_format))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(is_json())


def json_line(message: str, fields: Mapping[str, object], logger: str = "din", level: str = "info") -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    line = {"time": time, "level": level, "logger": logger, "message": message, **fields}
    return json.dumps(line, separators=(",", ":"), default=str)


def as_json(line: str) -> str:
    """For a line that may be JSON already."""
    return line if line.startswith(_JSON_START) and line.endswith("}") else json_line(line, {})


def attributed(line: str, process: str) -> str:
    """A child's line, for its supervisor's log."""
    if is_json():
        return f'{as_json(line)[:-1]},"process":{json.dumps(process)}}}'
    return plain_text(f"{process}: {line}")


def _extra(record: logging.LogRecord) -> dict[str, object]:
    """Libraries put objects there too, which are not meant to be shown."""
    if record.name.partition(".")[0] not in ("din", "din_operator"):
        return {}
    return {name: value for name, value in vars(record).items() if name not in _NOT_EXTRA}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json_line(super().format(record), _extra(record), record.name, record.levelname.lower())


class _Text(logging.Formatter):
    """Names and errors come from other machines. Only a traceback has several lines."""

    def format(self, record: logging.LogRecord) -> str:
        return plain_text(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        line, request_id = plain_line(super().formatMessage(record)), _extra(record).get("request_id")
        return f"{line} (request {request_id})" if request_id else line
