"""How soon `din --help` answers. The target is 0.3 s."""

import os
import resource
import statistics
import subprocess
import sys
import time

ROUNDS = 21


def main() -> None:
    # An installation has its bytecode, which the first run writes.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for label, arguments in (("python alone", ["-c", "pass"]), ("din --help", ["-m", "din", "--help"])):
        walls, cpus = [], []
        for _ in range(ROUNDS):
            began, used = time.perf_counter(), _children_cpu()
            subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)
            walls.append(time.perf_counter() - began)
            cpus.append(_children_cpu() - used)
        print(f"{label}: {statistics.median(walls):.3f} s, of which {statistics.median(cpus):.3f} s of CPU")


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
