"""The state that a network's settings ask for, as its scheduler has it and as its executors reach it."""

import hashlib
import logging
import os

import grpc

from din.errors import DinError
from din.spec.quantity import parse_memory
from din.spec.state import PASSWORD_VARIABLE, SECRET_VARIABLE, StateSettings, Valkey
from din.state.blocks import BlockStore
from din.state.embedded import EmbeddedBlocks, SchedulersBlocks
from din.state.records import EmbeddedRecords, RecordStore
from din.transport.channels import split_address
from din.transport.din_pb2 import StoreTerms
from din.transport.din_pb2_grpc import add_BlockStoreServicer_to_server

log = logging.getLogger(__name__)


class State:
    def __init__(self, settings: StateSettings) -> None:
        given = os.fsencode(os.environ.get(SECRET_VARIABLE, "").strip())
        secret = hashlib.blake2b(given or os.urandom(32)).digest()
        self.terms = StoreTerms(secret=secret, size=parse_memory(settings.size))
        self.records: RecordStore = EmbeddedRecords()
        self._embedded = None if settings.valkey else EmbeddedBlocks(self.terms.size)
        if settings.valkey:
            self.terms.MergeFrom(_server_terms(settings.valkey))
            if given:
                from din.state.valkey_records import ValkeyRecords

                self.records = ValkeyRecords(self.terms)
            else:  # records would stay there for ever, and no one could read them
                log.warning("without %s, the next run cannot use what is in Valkey", SECRET_VARIABLE)

    def add_to(self, server: grpc.aio.Server) -> None:
        if self._embedded:
            add_BlockStoreServicer_to_server(self._embedded, server)

    def may_hold(self, key: bytes) -> bool:
        """False only where that is known without asking."""
        return self._embedded is None or key in self._embedded


def connect(terms: StoreTerms, scheduler: str) -> BlockStore:
    """Does no I/O yet."""
    if terms.valkey:
        from din.state.valkey_blocks import ValkeyBlocks  # valkey-py is slow to import

        return ValkeyBlocks(terms)
    return SchedulersBlocks(scheduler)


def _server_terms(valkey: Valkey) -> StoreTerms:
    if not valkey.address:
        raise DinError("state.valkey needs an address (HOST:PORT) here: only the operator starts a Valkey")
    split_address(valkey.address)  # refused here, and not by every executor
    password = os.environ.get(PASSWORD_VARIABLE, "").rstrip("\r\n")  # a Secret made from a file ends so
    return StoreTerms(valkey=valkey.address, password=password, tls=valkey.tls)
