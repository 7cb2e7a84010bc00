"""Tells whether processes have ended."""

import psutil


def have_gone(processes):
    """Each is a psutil.Process, or an id."""

    def has_gone(process):
        try:
            process = psutil.Process(process) if isinstance(process, int) else process
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_gone, processes))
