"""`din gateway`."""

import asyncio
import signal
from contextlib import suppress
from functools import partial

from din.transport.channels import join_address
from din.transport.gateway import Gateway
from din.transport.tokens import TOKEN_VARIABLE, generate_token, own_token


def run_gateway(host: str, port: int) -> None:
    say = partial(print, flush=True)
    gateway = Gateway(host, port, token := own_token() or generate_token(), say)
    where, setting = (
        (f", with the same {TOKEN_VARIABLE}", "") if own_token() else ("", f"{TOKEN_VARIABLE}={token} ")
    )
    say(f"Listening on {join_address(host, gateway.port)}. On the first machine{where}, run:")
    say(f"  {setting}din serve MODEL --machines N --gateway THIS_MACHINE:{gateway.port}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        asyncio.run(gateway.run())
