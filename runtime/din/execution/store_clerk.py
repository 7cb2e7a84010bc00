"""An executor's dealings with the store of KV blocks. The computing thread never waits for them."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from din.execution.courier import Courier, as_parcels
from din.execution.failures import log_failure
from din.execution.parcels import as_bytes
from din.state.blocks import BlockStore, Sealer, StoreError
from din.state.opening import connect
from din.transport.din_pb2 import (
    Carried,
    Copied,
    Layers,
    RegisterResponse,
    Report,
    Send,
    Sends,
    Span,
    Step,
    StoreTerms,
    Write,
)
from din.transport.steps import PAGE_TOKENS, STORE_CALL_BYTES, Parcel

if TYPE_CHECKING:
    from din.execution.executor import Executor

THREADS = 4
SAVE_SECONDS = 5.0
# A store that takes this share of a load's time to say that it has nothing is too slow to be asked.
MISS_SHARE = 0.25

log = logging.getLogger(__name__)


class StoreClerk:
    def __init__(self, executor: "Executor", courier: Courier, scheduler: str) -> None:
        self._executor = executor
        self._courier = courier
        self._scheduler = scheduler
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._lock = threading.Lock()
        self._opened: tuple[StoreTerms, BlockStore, Sealer] | None = None

    def take(self, errand: Step) -> None:
        if terms := self._executor.terms:
            if errand.HasField("load"):
                self._start(partial(self._load, errand, terms, time.monotonic() + errand.load.seconds))
            else:
                self._start(partial(self._begin_save, errand, terms), terms)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._opened:
            self._opened[1].close()

    def _start(self, work: Callable[[], None], saving: RegisterResponse | None = None) -> None:
        def run() -> None:
            try:
                work()
            except Exception as error:  # a pool would keep it to itself
                log_failure("work for the store", error)
                if saving:
                    self._end_save(0, saving)

        with suppress(RuntimeError):  # it has been closed
            self._threads.submit(run)

    def _open(self, terms: RegisterResponse) -> tuple[BlockStore, Sealer]:
        with self._lock:
            if self._opened is None or self._opened[0] != terms.store:
                if self._opened:
                    self._opened[1].close()
                sealer = Sealer(terms.store.secret, self._executor.stage.profile.fingerprint)
                self._opened = terms.store, connect(terms.store, self._scheduler), sealer
            return self._opened[1:]

    def _load(self, errand: Step, terms: RegisterResponse, deadline: float) -> None:
        executor, load, loaded = self._executor, errand.load, 0
        layers, (store, sealer) = executor.layers.indices, self._open(terms)
        stage, began = executor.stage, time.monotonic()
        width = 2 * stage.profile.kv_heads * stage.head_dim
        page_bytes = PAGE_TOKENS * width * stage.arithmetic.storage.itemsize * len(layers)
        try:
            while names := load.names[loaded : loaded + max(1, STORE_CALL_BYTES // page_bytes)]:
                pages = _fetch(store, sealer, names, layers, deadline)
                target = Span(pages=load.pages[loaded : loaded + len(pages)])
                for layer, blocks in zip(layers, zip(*pages, strict=True), strict=bool(pages)):
                    kv = torch.frombuffer(bytearray().join(blocks), dtype=stage.arithmetic.storage)
                    write = Write(id=load.id, layer=layer, target=target)
                    header = Step(term=errand.term, epoch=errand.epoch, write=write)
                    for parcel in as_parcels(header, kv.view(-1, width), executor.width):
                        executor.accept(parcel)
                loaded += len(pages)
                if len(pages) < len(names):
                    break
            if (seconds := time.monotonic() - began) > MISS_SHARE * load.seconds or loaded:
                executor.report(Report(carried=Carried(size=loaded * page_bytes, seconds=seconds)))
        except StoreError as error:
            self._note_failure(error)
        copied = Copied(id=load.id, missing=(len(load.names) - loaded) * PAGE_TOKENS)
        if loaded:
            executor.later(partial(self._courier.conclude, copied, loaded * PAGE_TOKENS * len(layers)))
        elif executor.terms is terms:
            executor.report(Report(copied=copied))

    def _begin_save(self, errand: Step, terms: RegisterResponse) -> None:
        layers, (store, sealer) = self._executor.layers.indices, self._open(terms)
        new: dict[bytes, int] = {}
        try:
            keys = [sealer.key(name, layer) for name in errand.save.names for layer in layers]
            found = store.touch(keys, SAVE_SECONDS)
            for index, (name, page) in enumerate(zip(errand.save.names, errand.save.pages, strict=True)):
                if not all(found[index * len(layers) : (index + 1) * len(layers)]):
                    new[name] = page
        except StoreError as error:
            self._note_failure(error)
        if new:
            self._executor.later(partial(self._read_pages, new, terms))
        else:
            self._end_save(0, terms)

    def _read_pages(self, pages: dict[bytes, int], terms: RegisterResponse) -> None:
        executor, by_layer = self._executor, dict[int, Tensor]()
        if executor.terms is not terms:  # the pages were set aside only for as long as it stayed registered
            return
        send = Send(
            layers=Layers(start=executor.layers.start, end=executor.layers.end),
            source=Span(count=len(pages) * PAGE_TOKENS, pages=pages.values()),
        )
        errand = Parcel(Step(term=terms.term, sends=Sends(sends=[send])), memoryview(b""))
        self._courier.read(errand, lambda _, layer, kv: by_layer.update({layer: kv.cpu()}))
        self._start(partial(self._put, list(pages), by_layer, terms), terms)

    def _put(self, names: list[bytes], by_layer: dict[int, Tensor], terms: RegisterResponse) -> None:
        (store, sealer), began = self._open(terms), time.monotonic()
        pages = {layer: kv.split(PAGE_TOKENS) for layer, kv in by_layer.items()}
        # What has overflowed would otherwise fail its prefix for as long as the store keeps it.
        sound = {
            name: index
            for index, name in enumerate(names)
            if all(each[index].isfinite().all() for each in pages.values())
        }
        blocks = {
            sealer.key(name, layer): sealer.seal(name, layer, as_bytes(pages[layer][index]))
            for name, index in sound.items()
            for layer in pages
        }
        try:
            store.put(blocks, SAVE_SECONDS)
        except StoreError as error:
            self._note_failure(error)
            sound = {}
        else:
            size, seconds = sum(kv.nbytes for kv in by_layer.values()), time.monotonic() - began
            self._executor.report(Report(carried=Carried(size=size, seconds=seconds)))
        self._end_save(len(sound), terms)

    def _end_save(self, pages: int, terms: RegisterResponse) -> None:
        if self._executor.terms is terms:
            self._executor.report(Report(saved=pages))

    def _note_failure(self, error: StoreError) -> None:
        log.warning("%s", error)
        self._executor.report(Report(carried=Carried()))


def _fetch(
    store: BlockStore, sealer: Sealer, names: Sequence[bytes], layers: range, deadline: float
) -> list[list[bytes]]:
    """The KV of each page by layer, up to the first page that is not whole."""
    if (seconds := deadline - time.monotonic()) <= 0:
        raise StoreError("the store is slower than computing")
    keys = [sealer.key(name, layer) for name in names for layer in layers]
    blocks, pages, damaged = iter(zip(keys, store.get(keys, seconds), strict=True)), [], []
    for name in names:
        pages.append(page := list[bytes]())
        for layer, (key, block) in zip(layers, blocks, strict=False):
            if kv := block and sealer.open(name, layer, block):
                page.append(kv)
            elif block is not None:
                damaged.append(key)
    if damaged:  # or they would keep their places from sound ones
        log.warning("%d blocks in the store are damaged", len(damaged))
        store.discard(damaged, seconds)
    return pages[: next((index for index, page in enumerate(pages) if len(page) < len(layers)), None)]
