"""Prometheus's own checker."""

import shutil
import subprocess
from pathlib import Path

INSTALLED = Path(__file__).parents[2] / ".tools/promtool/usr/bin"  # by `make test`


def promtool(*arguments, stdin=None):
    program = shutil.which("promtool") or shutil.which("promtool", path=INSTALLED)
    assert program, "there is no promtool on PATH; `make test` takes one from Debian's package"
    done = subprocess.run([program, *map(str, arguments)], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
