"""Compiles the grammar on standard input, in a process that may die of it.

A few bytes of schema can make the compiler run for minutes, or overflow its stack, and a thread can be saved
from neither. This file is run by its path, and imports nothing of din.
"""

import resource
import sys
import threading

from llguidance import LLMatcher, LLTokenizer

CPU_SECONDS = 3
MEMORY_BYTES = 2**29
# Half of the least that Linux gives a thread, so that what passes here has room to spare there.
STACK_BYTES = 2**20

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.stack_size(STACK_BYTES)
    grammar = sys.stdin.read()
    threading.Thread(
        target=lambda: LLMatcher(LLTokenizer("byte"), grammar, log_level=0).compute_bitmask()
    ).start()
