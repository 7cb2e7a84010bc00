"""The scheduler's channels to its executors."""

import asyncio

import grpc

from din.transport.certificates import Identity
from din.transport.channels import open_aio_channel
from din.transport.identity import own_identity


class ChannelPool:
    """One channel for each address, closed when it has not been asked for in a while.

    A channel reconnects with the identity that it was opened with, so one with an older identity is replaced,
    but not while it is connected: its peer may not trust the new one yet.
    """

    def __init__(self, idle_seconds: float, call_seconds: float = 0) -> None:
        self._idle_seconds = idle_seconds
        self._grace = idle_seconds + call_seconds  # a call that is cut off cancels the task that made it
        self._channels: dict[str, tuple[grpc.aio.Channel, Identity, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def get(self, address: str) -> grpc.aio.Channel:
        if address in self._channels:
            channel, identity, expiry = self._channels[address]
            expiry.cancel()
            if identity != own_identity() and channel.get_state() is not grpc.ChannelConnectivity.READY:
                self.drop(address)
        if address not in self._channels:
            channel = open_aio_channel(address, identity := own_identity())
        expiry = asyncio.get_running_loop().call_later(self._idle_seconds, self.drop, address)
        self._channels[address] = (channel, identity, expiry)
        return channel

    def drop(self, address: str) -> None:
        """Calls under way may still finish."""
        if address in self._channels:
            channel, _, expiry = self._channels.pop(address)
            expiry.cancel()
            task = asyncio.create_task(channel.close(grace=self._grace))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
