"""An executor that fails its checks is excused once, and again only after it has passed one."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from din.scheduling import checkups
from din.scheduling.link_map import LinkMap
from din.scheduling.registry import Member
from din.spec.layers import LayerRange
from din.spec.resilience import HealthLimits


@pytest.mark.parametrize(
    ("checks", "is_excused", "excuses"),
    [("+-+--", False, 1), ("+----", True, 1), ("--+----", True, 2)],
)
def test_when_it_is_out(monkeypatch, checks, is_excused, excuses):
    check = AsyncMock(side_effect=["silent" if each == "-" else None for each in checks])
    monkeypatch.setattr(checkups, "_check", check)
    member, limits = Member("far", "far:1", LayerRange(0, 1), LayerRange(0, 1)), HealthLimits(0, 1, 2, 60)
    channels, on_pass, excuse = Mock(), Mock(), AsyncMock(return_value=is_excused)
    verdict = asyncio.run(checkups.check_until_lost(member, limits, LinkMap(), channels, on_pass, excuse))
    assert (verdict, check.await_count) == (("silent", "far"), len(checks))
    assert (on_pass.call_count, excuse.await_count) == (checks.count("+"), excuses)
    assert channels.drop.call_count == excuses * is_excused
