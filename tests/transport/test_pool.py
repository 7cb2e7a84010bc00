import asyncio

import grpc

from din.transport.channels import LOOPBACK, join_address, listen
from din.transport.pool import ChannelPool


def test_a_slow_call_outlives_its_channels_idle_time():
    async def answer(request, _):
        await asyncio.sleep(0.3)
        return request

    async def story():
        methods = {"Echo": grpc.unary_unary_rpc_method_handler(answer)}
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
        address = join_address(LOOPBACK, listen(server, LOOPBACK, 0))
        await server.start()
        try:
            return await ChannelPool(0.01, call_seconds=60).get(address).unary_unary("/test/Echo")(b"late")
        finally:
            await server.stop(None)

    assert asyncio.run(story()) == b"late"
