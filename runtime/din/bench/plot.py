"""The pictures that `din bench` draws."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from din.bench.cascade.quality import Point
from din.bench.timing import Result
from din.errors import DinError

FORMATS = (".svg", ".png", ".pdf")
MEASURES = {
    "tokens_per_second": "Tokens a second (more is better)",
    "first_token_p99_ms": "First token, P99 ms",
    "gap_p99_ms": "Between tokens, P99 ms",
}


def check_format(file: Path) -> None:
    if file.suffix.lower() not in FORMATS:
        raise DinError(f"the name of a plot ends in one of {', '.join(FORMATS)}, and {file.name} does not")


def draw(results: Mapping[str, Mapping[str, Result]], file: Path) -> None:
    """A row for each workload, and a column for each measure. Each cell has its own scale, from zero."""
    names = list(next(iter(results.values())))
    figure = Figure(figsize=(11, 1 + len(names) * (0.25 + 0.25 * len(results))), layout="constrained")
    grid = figure.subplots(len(names), len(MEASURES), squeeze=False)
    for name, row in zip(names, grid, strict=True):
        for (field, title), axes in zip(MEASURES.items(), row, strict=True):
            for place, (server, own) in enumerate(results.items()):
                if value := name in own and getattr(own[name], field):
                    label = server.replace("$", r"\$")  # or it would be read as a formula
                    bar = axes.barh(place, value, color=f"C{place}", label=label)
                    axes.bar_label(bar, [f"{value:,.1f}"], padding=3)
            axes.set(xticks=[], yticks=[], ylim=(len(results) - 0.5, -0.5), frame_on=False, xmargin=0.25)
            axes.set_title(title if name == names[0] else "", loc="left", fontsize=11)
        row[0].set_ylabel(name, rotation=0, ha="right", va="center")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file)


def draw_cascade(curve: Sequence[Point], marks: Sequence[Point], measure: str, file: Path) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    _, shares, qualities, at_random = zip(*curve, strict=True)
    axes.plot(shares, qualities, label="Passed on by confidence, with thresholds")
    axes.plot(shares, at_random, "--", color="gray", label="Passed on at random")
    for threshold, share, quality, _ in marks:
        axes.plot(share, quality, "o", color="C0")
        axes.annotate(f"{threshold:g}", (share, quality), (-4, 7), textcoords="offset points", ha="right")
    axes.set(xlabel="Share passed on to the large model", ylabel="Quality", xlim=(-0.02, 1.02), ymargin=0.1)
    axes.set_title(fill(f"Quality is {measure}", 80), loc="left", fontsize=11)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(file)
