"""Runs a stranger's regular expressions in a child: `re` holds the GIL, and a match may take years."""

import json
import subprocess
import sys
from typing import Literal

from din.errors import DinError
from din.transport.peft import CONFIG_FILE

CPU_SECONDS = 3

_CHILD = """
import json, re, resource, sys
seconds, how, patterns, paths = json.load(sys.stdin)
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
tests = [getattr(re.compile(each), how) for each in patterns]
print(json.dumps({path: next((n for n, test in enumerate(tests) if test(path)), None) for path in paths}))
"""


def first_matches(
    setting: str, patterns: list[str], paths: list[str], how: Literal["match", "fullmatch"] = "match"
) -> dict[str, int]:
    """For each path that one matches, the index of the first."""
    if not patterns:
        return {}
    asked = json.dumps([CPU_SECONDS, how, patterns, paths]).encode()
    child = subprocess.run([sys.executable, "-ISc", _CHILD], input=asked, capture_output=True, check=False)
    if child.returncode < 0:
        raise DinError(f"{CONFIG_FILE}: {setting} takes more than {CPU_SECONDS} s to match; simplify it")
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2].partition(": ")[2]
        raise DinError(f"{CONFIG_FILE}: {setting} has a pattern that is not valid: {cause:.200}")
    return {path: index for path, index in json.loads(child.stdout).items() if index is not None}
