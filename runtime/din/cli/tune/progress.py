"""What `din tune` shows: a bar and the loss curve on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from din.terminal import plain_text

HEIGHT, WIDTH = 8, 60
LINES = 20  # in a log, and one more for each minute between them
LINE_SECONDS = 60
_BLOCKS = " ▁▂▃▄▅▆▇█"


def curve(losses: Sequence[float], width: int, blocks: str = _BLOCKS) -> list[str]:
    """Each column is the mean of its steps."""
    count, levels = len(losses), len(blocks) - 1
    starts = [column * count // width for column in range(width)]
    means = [
        fmean(losses[start : max(start + 1, after)])
        for start, after in zip(starts, [*starts[1:], count], strict=True)
    ]
    top = max(means)
    heights = [max(1, round(mean / (top or 1) * HEIGHT * levels)) for mean in means]
    labels = {HEIGHT - 1: f"{top:.3g}", 0: "0"}
    return [
        f"{labels.get(row, ''):>8} |"
        + "".join(blocks[min(levels, max(0, each - row * levels))] for each in heights).rstrip()
        for row in reversed(range(HEIGHT))
    ]


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, transient=True) if self._console.is_interactive else None
        self._losses: list[float] = []
        self._step = self._total = 0
        self._finish: int | None = None
        self._logged_at = time.monotonic()

    def say(self, text: str) -> None:
        self._console.print(plain_text(text), soft_wrap=True)

    def show(self, activity: str, finish: int | None = None) -> None:
        """`finish` is when the job is expected to end."""
        self._finish = finish
        if self._live:
            rows = Table.grid()
            bar = [ProgressBar(self._total, self._step, width=self._width() + 10)] if self._total else []
            status = self._status() if activity == "running" and self._total else activity.replace("_", " ")
            parts: list[RenderableType] = [*self._chart(), *bar, Spinner("line", Text(plain_text(status)))]
            for row in parts:
                rows.add_row(row)
            self._live.update(rows)
            self._live.start()

    def note(self, step: int, total: int, loss: float | None) -> None:
        self._step, self._total = step, total
        self._losses += [] if loss is None else [loss]
        is_due = step == 1 or LINES * step // total > LINES * (step - 1) // total
        if not self._live and (is_due or time.monotonic() > self._logged_at + LINE_SECONDS):
            self._logged_at = time.monotonic()
            self.say(self._status())

    def close(self) -> None:
        if self._live:
            self._live.stop()
        for line in self._chart():
            self._console.print(line)
        self._losses = []

    def _status(self) -> str:
        parts = [f"step {self._step}/{self._total}", *(f"loss {each:.4f}" for each in self._losses[-1:])]
        if self._finish and self._step < self._total:
            parts.append(f"{timedelta(seconds=max(0, round(self._finish - time.time())))} left")
        return ", ".join(parts)

    def _chart(self) -> list[Text]:
        if not self._losses:
            return []
        width = max(1, self._width() * self._step // self._total)
        lines = curve(self._losses, width, " #" if self._console.options.ascii_only else _BLOCKS)
        return [Text(line, no_wrap=True) for line in [f"{'loss':>8}", *lines]]

    def _width(self) -> int:
        return max(10, min(WIDTH, self._console.width - 11))
