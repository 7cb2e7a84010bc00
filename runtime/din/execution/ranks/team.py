"""The ranks of one stage. Rank 0 is the executor that the network knows, and the others do as it does.

They live and die together: one that is lost takes a share of every tensor and KV page with it.
"""

import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import torch
from google.protobuf.message import DecodeError

from din.execution.kernels.base import Arithmetic
from din.execution.ranks import all_reduce, meeting
from din.execution.ranks.all_reduce import RankLost
from din.execution.ranks.share import AddUp
from din.execution.stores import SharedStore
from din.planner.ranks import Rank
from din.transport.channels import MAX_MESSAGE_BYTES, split_address
from din.transport.din_pb2 import Greeting, Order, Peer, Welcome
from din.transport.lines import Line
from din.transport.steps import BadFrame, checked_size
from din.transport.whereabouts import within_site

LEADER_LOST = "rank 0 of this stage is lost"
# When the line closes, an order to leave may still lie unread in it.
PARTING_SECONDS = 0.5
MAX_ORDER_BYTES = MAX_MESSAGE_BYTES + 16  # any message from gRPC, and the field that holds it


def read_order(line: Line, width: int) -> tuple[Order, memoryview]:
    try:
        order = Order.FromString(bytes(line.receive(MAX_ORDER_BYTES)))
    except DecodeError:
        raise BadFrame("a message is not an order") from None
    size = checked_size(order.step, width)
    if len(payload := line.receive(size) if size else memoryview(b"")) != size:
        raise BadFrame("a step's activations are cut short")
    return order, payload


class Team:
    add_up: AddUp

    def __init__(
        self, memory: int, lines: list[Line], arithmetic: Arithmetic, on_lost: Callable[[str], None]
    ) -> None:
        self.memory = memory  # the least that any rank has, so that all have the same KV pages
        self._lines = lines
        self._arithmetic = arithmetic
        self._on_lost = on_lost
        self._loss: str | None = None
        self._parting = False

    def anyone(self, says: bool) -> bool:
        """Whether any rank says so. All must ask at the same point."""
        kernels, device = self._arithmetic.kernels, self._arithmetic.device
        self.add_up(votes := kernels.rows(torch.full((1, 1), float(says), device=device)))
        return bool(votes[0, 0])

    def hang_up(self) -> None:
        self._parting = True
        for line in self._lines:
            line.hang_up()

    def _check(self) -> None:
        if self._loss:
            raise RankLost(self._loss)

    def _lose(self, reason: str) -> None:
        self._loss = self._loss or reason
        if not self._parting:
            self._on_lost(self._loss)


class Leading(Team):
    def __init__(
        self,
        listener: socket.socket,
        own: Greeting,
        arithmetic: Arithmetic,
        on_lost: Callable[[str], None],
        on_drain: Callable[[], None],
    ) -> None:
        others, rank = meeting.gather(listener, own), Rank(0, own.ranks)
        greetings = [own, *(greeting for greeting, _ in others)]
        super().__init__(
            min(each.memory for each in greetings), [line for _, line in others], arithmetic, on_lost
        )
        self.followers: list[Peer] = [each.peer for each in greetings[1:]]
        for greeting, line in others:
            threading.Thread(target=self._listen, args=(greeting, line, on_drain), daemon=True).start()

        if own.device == "cpu" and len({each.memory_domain for each in greetings}) == 1:
            with all_reduce.shared_file(own.ranks) as name:
                self._send(Welcome(memory=self.memory, shared_file=name).SerializeToString())
                self.add_up = all_reduce.through_memory(name, rank, self._check)
        else:
            host, _ = split_address(within_site(own.peer.address))
            shared = SharedStore(host)
            self._send(Welcome(memory=self.memory, store=shared.address).SerializeToString())
            self.add_up = all_reduce.through_group(shared, rank, host, arithmetic)

    def order(self, order: Order, payload: memoryview | None = None) -> None:
        self._check()  # a closed line takes one more message, and the all-reduce would then wait for ever
        self._send(order.SerializeToString(), *([payload] if payload else []))

    def dismiss(self) -> None:
        self._parting = True
        with suppress(RankLost):
            self._send(Order(leave=True).SerializeToString())

    def _send(self, *messages: bytes | memoryview) -> None:
        for number, line in enumerate(self._lines, 1):
            try:
                line.send(*messages)
            except OSError:
                raise RankLost(self._loss or f"rank {number} of this stage is lost") from None

    def _listen(self, greeting: Greeting, line: Line, on_drain: Callable[[], None]) -> None:
        with suppress(OSError):
            while True:
                line.receive(0)  # all that a follower ever says is that it would like to stop
                on_drain()
        self._lose(f"rank {greeting.rank} of this stage ({greeting.peer.node_id}) is lost")


class Following(Team):
    def __init__(
        self, rendezvous: str, own: Greeting, arithmetic: Arithmetic, on_lost: Callable[[str], None]
    ) -> None:
        (welcome, self._line), rank = meeting.call(rendezvous, own), Rank(own.rank, own.ranks)
        super().__init__(welcome.memory, [self._line], arithmetic, on_lost)
        self._dismissed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        if welcome.shared_file:
            self.add_up = all_reduce.through_memory(welcome.shared_file, rank, self._check)
        else:
            host, _ = split_address(within_site(own.peer.address))
            self.add_up = all_reduce.through_group(SharedStore(host, welcome.store), rank, host, arithmetic)

    def orders(self, width: int) -> Iterator[tuple[Order, memoryview]]:
        """Each with its activations, until rank 0 says to leave."""
        try:
            while not (received := read_order(self._line, width))[0].leave:
                yield received
        except OSError:
            raise RankLost(LEADER_LOST) from None
        except BadFrame as error:
            raise RankLost(f"rank 0 of this stage is out of step: {error}") from None
        self._parting = True
        self._dismissed.set()

    def ask_to_drain(self) -> None:
        with suppress(OSError):
            self._line.send(b"")

    def _watch(self) -> None:
        """The computing thread may be waiting in an all-reduce, where it cannot see the line close."""
        poll = select.poll()
        poll.register(self._line, select.POLLRDHUP)
        poll.poll()
        self._dismissed.wait(PARTING_SECONDS)
        self._lose(LEADER_LOST)
