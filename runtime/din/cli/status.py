"""`din status`: asks for a snapshot, once or again and again."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import typer
from pydantic import ValidationError
from rich.console import Console
from rich.live import Live

from din.cli.reach.connection import Connection
from din.cli.status_view import Report, view
from din.errors import DinError
from din.spec.snapshot import Snapshot

WATCH_SECONDS = 1.0
PIPE_WIDTH = 1000  # so that no name is folded


def show_status(connection: Connection, as_json: bool) -> None:
    _print(report := _report(connection), as_json)
    if not report.can_serve:
        raise typer.Exit(1)


def watch_status(connection: Connection, as_json: bool) -> None:
    reports, console = follow(connection), Console()
    with suppress(KeyboardInterrupt):
        if console.is_terminal and not as_json:
            with Live(view(next(reports)), console=console, auto_refresh=False) as live:
                for report in reports:
                    live.update(view(report), refresh=True)
        for report in reports:
            _print(report, as_json)


def follow(connection: Connection) -> Iterator[Report]:
    """Only the first look can fail. After it, a network that is gone is waited for."""
    yield _report(connection)
    while True:
        time.sleep(WATCH_SECONDS)
        try:
            yield _report(connection)
        except DinError as error:
            yield Report(connection.label, None, str(error), [])


def _report(connection: Connection) -> Report:
    conditions = connection.conditions()
    try:
        return Report(connection.label, _snapshot(connection), None, conditions)
    except DinError as error:
        if not conditions:
            raise
        return Report(connection.label, None, str(error), conditions)


def _snapshot(connection: Connection) -> Snapshot:
    try:
        return Snapshot.model_validate(connection.get("/admin/status"))
    except ValidationError:
        raise DinError(f"{connection.label} is not of this version of DIN") from None


def _print(report: Report, as_json: bool) -> None:
    if as_json:
        print(report.to_json(), flush=True)
    else:
        Console(width=None if sys.stdout.isatty() else PIPE_WIDTH).print(view(report))
