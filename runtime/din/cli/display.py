"""What `din serve` shows: bars on a terminal, and plain lines anywhere else."""

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

from din.spec.quantity import format_memory
from din.transport.description import Description, ExecutorDescription


class Display:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn())
        self._bars = Progress(
            *columns, console=self._console, transient=True, disable=not self._console.is_terminal
        )
        self._tasks: dict[str, TaskID] = {}
        self._stages: dict[str, tuple[str, int]] = {}

    def say(self, line: str) -> None:
        self._console.print(line)

    def open(self, model: str) -> None:
        self.say(f"Opening {model}")
        self._bars.start()

    def show(self, description: Description) -> None:
        for executor in description.executors:
            name, text = executor.node_id, _status(executor)
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(text, total=None)
            done, total = (1, 1) if executor.ready else (executor.done, executor.total or 1)
            self._bars.update(self._tasks[name], description=text, completed=done, total=total)
            # A log gets a line for each activity, and for each tenth of a download.
            stage = (executor.activity, 10 * done // total if executor.activity == "downloading" else 0)
            if self._stages.get(name) != stage and (executor.ready or self._bars.disable):
                self.say(text)
            self._stages[name] = stage

    def close(self) -> None:
        if not self._bars.disable:
            self._bars.stop()


def _status(executor: ExecutorDescription) -> str:
    ranks = f" on {executor.ranks} ranks" if executor.ranks > 1 else ""
    text = f"{executor.node_id}: layers {executor.layers}{ranks} {executor.activity}"
    if executor.ready:
        return f"{text}, with KV for {executor.kv_tokens:,} tokens"
    return (
        f"{text} {format_memory(executor.done)} of {format_memory(executor.total)}"
        if executor.total
        else text
    )
