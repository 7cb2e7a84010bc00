"""A far site that falls silent is waited for, but not for ever."""

import asyncio

import pytest

from din.scheduling.sites import cuts
from din.scheduling.sites.cuts import PATIENCE_SECONDS, Cuts


@pytest.mark.parametrize(
    ("site", "is_needed", "silent_seconds", "is_excused", "waited_until"),
    [
        ("cloud", True, 10, True, 10),
        ("cloud", True, 4, True, 4),  # it returned while the last check was under way
        ("cloud", True, 99, False, PATIENCE_SECONDS),
        ("cloud", False, 10, False, 5),
        ("cloud", True, 0, False, 4),  # the site is heard, so the fault is the executor's
        ("home", True, 10, False, 4),
    ],
)
def test_which_silence_is_excused(monkeypatch, site, is_needed, silent_seconds, is_excused, waited_until):
    now = 0
    watch = Cuts("home", lambda: now)

    def pass_a_second():
        nonlocal now
        if (now := now + 1) >= silent_seconds:
            watch.hear(site)
        return is_needed

    monkeypatch.setattr(cuts, "LOOK_SECONDS", 0)
    watch.hear(site)
    for _ in range(4):
        pass_a_second()
    assert (asyncio.run(watch.excuse(site, pass_a_second)), now) == (is_excused, waited_until)
