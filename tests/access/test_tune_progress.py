"""What `din tune` draws."""

import time

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.text import Text

from din.cli.tune.progress import HEIGHT, Progress, curve


@settings(max_examples=30)
@given(st.lists(st.floats(0, 100), min_size=1, max_size=200), st.integers(1, 60))
def test_a_curve_has_a_column_for_each_place(losses, width):
    rows = [row.partition("|")[2] for row in curve(losses, width)]
    assert len(rows) == HEIGHT and max(map(len, rows)) == len(rows[-1].replace(" ", "")) == width


def test_a_terminal_gets_the_curve_and_the_time_left_on_lines_of_their_own(monkeypatch, capsys):
    for name, value in {
        "TTY_COMPATIBLE": "1",
        "TTY_INTERACTIVE": "1",
        "TERM": "xterm",
        "COLUMNS": "80",
    }.items():
        monkeypatch.setenv(name, value)
    progress = Progress()
    progress.note(1, 4, 2.0)
    progress.note(2, 4, 1.0)
    progress.show("running", round(time.time()) + 7000)
    progress.close()
    lines = Text.from_ansi(capsys.readouterr().err).plain.splitlines()
    assert any(line[2:].startswith("step 2/4, loss 1.0000, 1:") for line in lines)
    assert any(line.rstrip().endswith("2 |" + "█" * 15) for line in lines)
