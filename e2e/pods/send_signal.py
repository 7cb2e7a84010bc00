"""send_signal.py POD NUMBER, in a node's process namespace: signals the `din` process of that pod."""

import os
import sys
from contextlib import suppress
from pathlib import Path

pod, number = sys.argv[1:]
found = []
for process in Path("/proc").glob("[0-9]*"):
    with suppress(OSError):
        if (process / "comm").read_text() == "din\n" and pod in (process / "cgroup").read_text().replace(
            "_", "-"
        ):
            found.append(int(process.name))
(target,) = found
os.kill(target, int(number))
