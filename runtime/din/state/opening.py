"""The state that a network's settings ask for, as its scheduler has it and as its executors reach it."""

import hashlib
import os

import grpc

from din.spec.quantity import parse_memory
from din.spec.state import StateSettings
from din.state.blocks import BlockStore
from din.state.embedded import EmbeddedBlocks, SchedulersBlocks
from din.transport.din_pb2 import StoreTerms
from din.transport.din_pb2_grpc import add_BlockStoreServicer_to_server

# Schedulers that have the same one share what is in a Valkey. Without it, each run makes up its own.
SECRET_VARIABLE = "DIN_STATE_SECRET"
PASSWORD_VARIABLE = "DIN_VALKEY_PASSWORD"


class State:
    def __init__(self, settings: StateSettings) -> None:
        secret = os.environ.get(SECRET_VARIABLE, "").strip().encode() or os.urandom(32)
        self.terms = StoreTerms(secret=hashlib.blake2b(secret).digest(), size=parse_memory(settings.size))
        self._embedded = EmbeddedBlocks(self.terms.size)

    def add_to(self, server: grpc.aio.Server) -> None:
        add_BlockStoreServicer_to_server(self._embedded, server)

    def may_hold(self, key: bytes) -> bool:
        """False only where that is known without asking."""
        return key in self._embedded


def connect(terms: StoreTerms, scheduler: str) -> BlockStore:
    """Does no I/O yet."""
    return SchedulersBlocks(scheduler)
