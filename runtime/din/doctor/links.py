"""Judges measured links."""

from collections.abc import Sequence

from din.doctor.findings import Note, Notes, ok, problem, warning
from din.spec.sites import LinkStatus
from din.transport.link_meter import TIMEOUT_SECONDS

# About a small model's whole step, and a second for each thousand tokens of a large model's prompt.
SLOW_ROUND_TRIP_MS = 20
SLOW_MEGABITS_PER_SECOND = 100


def judge_links(links: Sequence[LinkStatus]) -> Notes:
    if faults := [note for link in links if (note := _fault(link))]:
        yield from faults
    elif links:
        longest = max(link.round_trip_ms for link in links)
        yield ok(f"{len(links)} measured; the longest round trip is {longest:.1f} ms")


def _fault(link: LinkStatus) -> Note | None:
    which, rate = f"the link from {link.sender} to {link.receiver}", link.megabits_per_second
    if link.round_trip_ms >= 1000 * TIMEOUT_SECONDS:
        return problem(
            f"{link.sender} cannot reach {link.receiver}",
            "Open the firewall between them. If it cannot be opened, use `din join --outbound-only`.",
        )
    figures = f"a round trip of {link.round_trip_ms:.1f} ms" + (f", and {rate:,.0f} Mbit/s" if rate else "")
    if link.degraded:
        return warning(
            f"{which} has become much worse: {figures}",
            "Look for loss or other traffic on it. A second replica lets requests avoid it.",
        )
    if link.round_trip_ms > SLOW_ROUND_TRIP_MS:
        return warning(
            f"{which} is slow: {figures}",
            "Every token waits for it. Use fewer sites, or a draft, for several tokens a trip.",
        )
    if rate and rate < SLOW_MEGABITS_PER_SECOND:
        return warning(
            f"{which} is narrow: {figures}",
            "Long prompts wait for it. Use a cable, or between sites set spec.links.activations to int8.",
        )
    return None
