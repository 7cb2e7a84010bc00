"""Lines of a log, and what the switches import."""

import json
import logging
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from din import logs
from din.access.telemetry.switch import tracing_if_wanted
from din.cli.display import Display
from din.errors import DinError


@settings(max_examples=30)
@given(st.text())
def test_any_message_stays_one_line_of_json(text):
    record = logging.makeLogRecord({"name": "din.x", "msg": text, "levelname": "INFO", "request_id": "r"})
    line = logs.JsonLines().format(record)
    assert (len(line.splitlines()), json.loads(line)["message"], json.loads(line)["request_id"]) == (
        1,
        text,
        "r",
    )


def test_text_from_another_machine_steers_no_terminal_and_forges_no_line(capsys):
    fields = {"name": "din.x", "msg": "a\x1b[2J\nINFO b", "request_id": "r", "exc_text": "Trace\nError: \a"}
    shown = logs._Text("%(message)s").format(logging.makeLogRecord(fields))
    assert shown == "a\ufffd[2J INFO b (request r)\nTrace\nError: \ufffd"
    assert logs.attributed("\x1b[2J", "stage0") == "stage0: \ufffd[2J"
    Display().say("\x1b[2J")
    assert capsys.readouterr().err == "\ufffd[2J\n"


def test_a_supervisor_passes_json_on_and_wraps_the_rest(monkeypatch, capsys):
    monkeypatch.setenv(logs.FORMAT_VARIABLE, "json")
    display = Display()
    display.say(logs.attributed(logs.json_line("ran", {"request_id": "r"}), "stage0"))
    display.say(logs.attributed('a "library" printed this', "stage1"))
    display.say("Opening it")
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert [(line["message"], line.get("process"), line.get("request_id")) for line in lines] == [
        ("ran", "stage0", "r"),
        ('a "library" printed this', "stage1", None),
        ("Opening it", None, None),
    ]
    monkeypatch.setenv(logs.FORMAT_VARIABLE, "xml")
    with pytest.raises(DinError, match="must be text or json, not 'xml'"):
        Display()


@pytest.mark.parametrize(
    ("name", "value"), [("EXPORTER_OTLP_PROTOCOL", "http/protobuf"), ("BSP_MAX_QUEUE_SIZE", "-1")]
)
def test_a_wrong_setting_is_named_and_stops_nothing(monkeypatch, caplog, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv(f"OTEL_{name}", value)
    assert (tracing_if_wanted("chat"), "no traces are sent" in caplog.text) == (None, True)


def test_nothing_of_it_is_imported_unless_it_is_wanted():
    script = """
import sys, din.cli.main
from din.access.telemetry.switch import tracing_if_wanted
tracing_if_wanted("chat")
print([name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
