"""`din bench link`: each link of a running network, beside the computing that it lies between."""

import grpc

from din.bench.figures import percentile, print_table
from din.errors import DinError
from din.transport.channels import open_channel, split_address
from din.transport.din_pb2 import Link, LinkTiming, TimeLinksRequest
from din.transport.din_pb2_grpc import InferenceServiceStub
from din.transport.identity import own_source

# Beyond this share of a stage's forward time, a link is worth replacing.
TOLERABLE_SHARE = 0.15


def bench_links(address: str, trips: int) -> None:
    split_address(address)
    with open_channel(address) as channel:
        try:
            links = InferenceServiceStub(channel).TimeLinks(TimeLinksRequest(trips=trips)).links
        except grpc.RpcError as error:
            reason = own_source().mismatch(error.details()) or error.details()
            raise DinError(f"the scheduler at {address} cannot time its links: {reason}") from None
    if not links:
        raise DinError(f"the network at {address} has no link: it has one stage, or its stages are not ready")
    header = [
        "Link",
        "Size",
        "Tokens",
        "P50 ms",
        "P99 ms",
        "Forward ms",
        "P99 / forward",
        f"Over {TOLERABLE_SHARE:.0%}",
    ]
    print_table(header, (_row(link, timing) for link in links for timing in link.timings))
    print(f"\nEach time is of {trips:,} trips: activations there, and an acknowledgement back.")


def _row(link: Link, timing: LinkTiming) -> list[str]:
    median, tail = (percentile(timing.round_trips_ms, percent) for percent in (50, 99))
    share = tail / timing.forward_ms
    return [
        f"{link.sender} to {link.receiver}",
        f"{timing.size / 1024:.4g} KiB",
        str(timing.tokens),
        *(f"{ms:.2f}" for ms in (median, tail, timing.forward_ms)),
        f"{share:.1%}",
        "yes" if share > TOLERABLE_SHARE else "no",
    ]
