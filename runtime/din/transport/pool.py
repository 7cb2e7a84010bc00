"""The scheduler's channels to its executors."""

import asyncio

import grpc

from din.transport.channels import open_aio_channel


class ChannelPool:
    """One channel for each address, closed when it has not been asked for in a while."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._channels: dict[str, tuple[grpc.aio.Channel, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def get(self, address: str) -> grpc.aio.Channel:
        if address in self._channels:
            channel, expiry = self._channels[address]
            expiry.cancel()
        else:
            channel = open_aio_channel(address)
        expiry = asyncio.get_running_loop().call_later(self._idle_seconds, self.drop, address)
        self._channels[address] = (channel, expiry)
        return channel

    def drop(self, address: str) -> None:
        """Calls under way may still finish."""
        if address in self._channels:
            channel, expiry = self._channels.pop(address)
            expiry.cancel()
            task = asyncio.create_task(channel.close(grace=self._idle_seconds))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
