"""Stores as a scheduler opens them and an executor reaches them."""

import os
from contextlib import closing, contextmanager
from unittest import mock

from din.spec.state import PASSWORD_VARIABLE, SECRET_VARIABLE, StateSettings
from din.state.opening import State, connect
from din.transport.channels import LOOPBACK, join_address, listen, new_aio_server
from tests.support.network import on_loop

PATIENCE = 60  # seconds, for a call that is to succeed


def key(number):
    return number.to_bytes(16)


def new_state(address=None, size=2**20, secret="secret", password="", tls=False):
    valkey = {"address": address, "tls": tls} if address else None
    with mock.patch.dict(os.environ, {SECRET_VARIABLE: secret, PASSWORD_VARIABLE: password}):
        return State(StateSettings.model_validate({"size": str(size), "valkey": valkey}))


def valkey_store(address, **options):
    return closing(connect(new_state(address, **options).terms, "unused:1"))


@contextmanager
def serving(state, port=0, source=None):
    """Gives the address of a scheduler that has nothing but this state."""

    async def start():
        server = new_aio_server()
        state.add_to(server)
        bound = listen(server, LOOPBACK, port, source)
        await server.start()
        return server, bound

    server, bound = on_loop(start()).result()
    try:
        yield join_address(LOOPBACK, bound)
    finally:
        on_loop(server.stop(None)).result()


@contextmanager
def embedded_store(**options):
    state = new_state(**options)
    with serving(state) as address, closing(connect(state.terms, address)) as store:
        yield store
