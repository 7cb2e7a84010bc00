"""What `din status` shows. Every string becomes a `Text`, so none is read as markup."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from din.spec.choices import Role
from din.spec.quantity import format_memory
from din.spec.snapshot import Executor, Link, Recovery, Snapshot, Stage
from din.terminal import plain_line

RECOVERIES_SHOWN = 5
_ESTIMATE = "~ is an even share of what the quickest recent step spent outside its stages."
_COLOURS = dict.fromkeys(["serving", "ready", "True"], "green")
_COLOURS |= dict.fromkeys(["unavailable", "no answer", "missing", "breaker open", "False"], "red")

Cell = str | Text


@dataclass(frozen=True)
class Report:
    label: str
    snapshot: Snapshot | None  # None if no scheduler gave one
    problem: str | None
    conditions: list[dict[str, str]]  # in a cluster

    @property
    def can_serve(self) -> bool:
        return self.snapshot is not None and self.snapshot.problem is None

    def to_json(self) -> str:
        """In ASCII, so that no control character is left in it."""
        silence = {"state": "no answer", "problem": self.problem}
        found = self.snapshot.model_dump(mode="json", exclude={"history"}) if self.snapshot else silence
        return json.dumps(found | {"conditions": self.conditions})


def view(report: Report) -> Group:
    return Group(*_parts(report))


def _parts(report: Report) -> Iterator[RenderableType]:
    snapshot = report.snapshot
    title = f"{snapshot.model} at {report.label}" if snapshot else report.label
    yield Text.assemble(_text(title, "bold"), ": ", _state(snapshot.state if snapshot else "no answer"))
    if problem := snapshot.problem if snapshot else report.problem:
        yield _text(problem, "yellow")
    if snapshot and snapshot.layer_count:
        yield from _network(snapshot)
    if conditions := [each for each in report.conditions if not snapshot or each["status"] != "True"]:
        rows = (
            (each["type"], _state(each["status"]), each["reason"], each["message"]) for each in conditions
        )
        yield from _table(["Condition", "Status", "Reason", "Message"], rows)


def _network(snapshot: Snapshot) -> Iterator[RenderableType]:
    traffic, queue = snapshot.traffic, snapshot.queue
    yield Text(
        f"Queue: {queue.running:,} running, {queue.waiting:,} waiting, {queue.preemptions:,} preempted so far"
    )
    yield Text(
        f"Last 10 s: {traffic.tokens_per_second:,.1f} tokens/s, first token {_time(traffic.first_token_ms)}, "
        f"between tokens {_time(traffic.token_gap_ms)}"
    )
    headings = ["Layers", "Executor and node", "State", "Memory", "KV tokens", "Step"]
    yield from _table(headings, (row for stage in snapshot.stages for row in _stage_rows(stage)), range(3, 6))
    if snapshot.links:
        headings = ["Link from", "To", "One way", "Jitter", "Mbit/s", ""]
        yield from _table(headings, map(_link_row, snapshot.links), range(2, 5))
    if any(link.source == "steps" for link in snapshot.links):
        yield Text(_ESTIMATE, "dim")
    if snapshot.recoveries:
        rows = (_recovery_row(each, snapshot.at) for each in snapshot.recoveries[:RECOVERIES_SHOWN])
        yield from _table(["Lost", "Layers", "When", "Pause", "Why"], rows)
    else:
        yield Text("\nNo executor has been lost.", "dim")


def _stage_rows(stage: Stage) -> Iterator[list[Cell]]:
    """Each takes two lines, so that the table fits 80 columns."""
    mark = (
        Text("slowest", "bold yellow") if stage.slowest else "prefill" if stage.role is Role.PREFILL else ""
    )
    if not stage.replicas:
        yield [str(stage.layers), "-", _state("missing")]
    for each in stage.replicas:
        ranks = f", {each.ranks} ranks" if each.ranks > 1 else ""
        yield [
            _above(str(stage.layers), mark),
            _above(each.name, _at(each.node, each.site) + ranks),
            _state(_activity(each)),
            _above(format_memory(each.memory_bytes), f"weights {format_memory(each.weight_bytes)}"),
            "-" if each.loading else _above(f"{each.kv_used_tokens:,}", f"of {each.kv_tokens:,}"),
            "-" if each.loading else _above(_time(each.step_ms), f"{each.busy:.0%} busy"),
        ]


def _above(first: str, second: Cell) -> Text:
    return Text.assemble(_text(first), "\n", _text(second, "dim"))


def _activity(executor: Executor) -> str:
    if not (loading := executor.loading):
        return executor.state
    return loading.activity + (f" {loading.done / loading.total:.0%}" if loading.total else "")


def _link_row(link: Link) -> list[Cell]:
    return [
        _at(link.sender or "scheduler", link.sender_site),
        _at(link.receiver or "scheduler", link.receiver_site),
        ("~" if link.source == "steps" else "") + _time(link.one_way_ms),
        "" if link.jitter_ms is None else _time(link.jitter_ms),
        f"{link.megabits_per_second:,.1f}" if link.megabits_per_second else "",
        Text("degraded" if link.degraded else "", "red"),
    ]


def _recovery_row(recovery: Recovery, now: float) -> list[Cell]:
    seconds, age = recovery.seconds, max(0, now - recovery.at)
    pause = Text("not over", "red") if seconds is None else _time(1000 * seconds) if seconds else "none"
    size, unit = next((each for each in [(86400, "d"), (3600, "h"), (60, "min")] if age >= each[0]), (1, "s"))
    return [recovery.node_id, str(recovery.layers), f"{age // size:.0f} {unit} ago", pause, recovery.reason]


def _table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], figures: range = range(0)
) -> Iterator[RenderableType]:
    """A column with nothing in it is left out."""
    cells = [[*map(_text, row), *[Text()] * (len(headings) - len(row))] for row in rows]
    kept = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    columns = (
        Column(headings[at], justify="right" if at in figures else "left", overflow="fold") for at in kept
    )
    table = Table(*columns, box=None, pad_edge=False, header_style="dim")
    for row in cells:
        table.add_row(*(row[index] for index in kept))
    yield from (Text(), table)


def _text(cell: Cell, style: str = "") -> Text:
    return cell if isinstance(cell, Text) else Text(plain_line(cell), style)


def _state(state: str) -> Text:
    return _text(state, _COLOURS.get(state, "yellow"))


def _at(name: str, site: str) -> str:
    return f"{name} at {site}" if site else name


def _time(ms: float | None) -> str:
    if ms is None:
        return "-"
    return f"{ms / 1000:,.1f} s" if ms >= 1000 else f"{ms:.{2 if ms < 1 else 1 if ms < 100 else 0}f} ms"
