"""What `din serve` and `din join` show: bars on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from din import logs
from din.spec.choices import Role
from din.spec.quantity import format_memory
from din.terminal import plain_line, plain_text
from din.transport.description import ExecutorDescription

_WAITING = ""  # the spinner that is no executor's


class Display:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._is_json = logs.is_json()
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn())
        self._bars = Progress(
            *columns,
            console=self._console,
            transient=True,
            disable=self._is_json or not self._console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._stages: dict[str, tuple[str, int]] = {}

    def say(self, line: str) -> None:
        if self._is_json:
            print(logs.as_json(line), file=sys.stderr)
        else:
            self._console.print(plain_text(line))

    def announce(self, line: str, waits: bool) -> None:
        """If it `waits`, a spinner turns until the next line, or until an executor has a bar."""
        self.say(line)
        self._drop(_WAITING)
        if waits:
            self._bar(_WAITING)

    def show(self, executors: Sequence[ExecutorDescription]) -> None:
        for executor in executors:
            name, text = executor.node_id, _status(executor)
            done, total = executor.done, executor.total or 1
            if not executor.ready:
                self._bars.update(self._bar(name), description=plain_line(text), completed=done, total=total)
                self._drop(_WAITING)
            # A log gets a line for each activity, and for each tenth of a download.
            stage = (executor.activity, 10 * done // total if executor.activity == "downloading" else 0)
            if self._stages.get(name) != stage and (executor.ready or self._bars.disable):
                self.say(text)
            self._stages[name] = stage
        for name in self._tasks.keys() - {_WAITING, *(each.node_id for each in executors if not each.ready)}:
            self._drop(name)

    def close(self) -> None:
        for name in list(self._tasks):
            self._drop(name)

    def _bar(self, name: str) -> TaskID:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task("", total=None)
            self._bars.start()
        return self._tasks[name]

    def _drop(self, name: str) -> None:
        if name in self._tasks:
            self._bars.remove_task(self._tasks.pop(name))
            if not (self._tasks or self._bars.disable):
                self._bars.stop()


def _status(executor: ExecutorDescription) -> str:
    ranks = f" on {executor.ranks} ranks" if executor.ranks > 1 else ""
    role = "prefill of " if executor.role is Role.PREFILL else ""
    text = f"{executor.node_id}: {role}layers {executor.layers}{ranks} {executor.activity}"
    if executor.ready:
        return f"{text}, with KV for {executor.kv_tokens:,} tokens"
    return (
        f"{text} {format_memory(executor.done)} of {format_memory(executor.total)}"
        if executor.total
        else text
    )
