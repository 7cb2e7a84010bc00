"""Prints findings."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from typer import echo, style

from din.doctor.findings import Finding, Outcome
from din.terminal import plain_line

_COLOURS = {Outcome.OK: "green", Outcome.WARNING: "yellow", Outcome.PROBLEM: "red", Outcome.UNCHECKED: "cyan"}


def report(findings: Sequence[Finding], as_json: bool) -> int:
    """Returns the exit status."""
    counts = Counter(finding.outcome for finding in findings)
    if as_json:
        echo(json.dumps({"findings": [finding._asdict() for finding in findings]}))
    else:
        for subject, its in groupby(findings, lambda finding: finding.subject):
            echo(style(plain_line(subject), bold=True))
            for finding in its:
                mark = style(f"{finding.outcome:<9}", _COLOURS[finding.outcome])
                echo(f"  {mark}  {finding.check}: {plain_line(finding.message)}")
                if finding.advice:
                    echo(f"{'':13}-> {plain_line(finding.advice)}")
        problems, warnings, unmade = (
            counts[each] for each in (Outcome.PROBLEM, Outcome.WARNING, Outcome.UNCHECKED)
        )
        echo(f"\n{problems} problem(s), {warnings} warning(s), {unmade} check(s) not made")
    return int(Outcome.PROBLEM in counts)
