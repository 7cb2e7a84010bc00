"""Amounts of memory, written as Kubernetes writes them."""

__lazy_modules__ = ["decimal"]  # for the sake of `din --help`

import re
from decimal import Decimal

from din.errors import DinError

MIB = 2**20
GIB = 2**30
MEMORY_PATTERN = r"^([0-9]+(?:\.[0-9]+)?)(k|M|G|T|Ki|Mi|Gi|Ti)?$"
MEMORY_ADVICE = "write it like 512Mi or 4Gi"
_UNITS = {None: 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_UNITS |= {"Ki": 2**10, "Mi": MIB, "Gi": GIB, "Ti": 2**40}


def parse_memory(text: str) -> int:
    match = re.fullmatch(MEMORY_PATTERN, text)
    if match is None:
        raise DinError(f"{text!r} is not an amount of memory; {MEMORY_ADVICE}")
    return int(Decimal(match[1]) * _UNITS[match[2]])


def format_memory(size: int) -> str:
    return f"{size / GIB:.2f} GiB" if size >= GIB else f"{size / MIB:.0f} MiB"


def memory_quantity(size: int) -> str:
    """Rounded up."""
    return f"{-(-size // MIB)}Mi"
