"""A sparse copy of a safetensors file on the Hub, which any number of processes fill in as they need it.

    FOLDER/data         as long as the file: its header, what has been fetched, and holes
    FOLDER/3/120-250    an empty file: bytes 120 to 249, which lie in block 3, are on the disk
    FOLDER/3/lock       held while something is fetched in block 3

A range is recorded only once it is on the disk, and all writers of a byte write the same value. So no crash
leaves a false record, and the locks only save traffic.
"""

import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

from din.errors import DinError
from din.execution.header import LENGTH_BYTES, MAX_HEADER_BYTES, Header, data_offset, read_header
from din.execution.remote_file import RemoteFile
from din.state.durable import discard

CONNECTIONS = 8
BLOCK_BYTES = 32 * 2**20
# What has arrived is saved when there is this much of it, or it is this old.
SAVE_BYTES, SAVE_SECONDS = 2 * 2**20, 1.0
# A lock whose holder has saved nothing for this long is ignored: the holder may be frozen, or its node lost.
PATIENCE_SECONDS = 30.0
POLL_SECONDS = 0.2


class Mirror:
    def __init__(self, folder: Path, url: str) -> None:
        """Fetches the header, unless the folder is there already."""
        self.folder, self.path, self.remote = folder, folder / "data", RemoteFile(url)
        if not folder.is_dir():
            self._create()
        try:
            self.header: Header = read_header(self.path)
        except DinError as error:
            raise DinError(f"{error}; remove {folder} to fetch it again") from None
        self.remote.size = self.path.stat().st_size

    def blocks(self, spans: Iterable[range]) -> list["_Block"]:
        wanted = defaultdict(list)
        for span in merged(spans):
            for number in range(span.start // BLOCK_BYTES, span[-1] // BLOCK_BYTES + 1):
                start = number * BLOCK_BYTES
                wanted[number].append(range(max(span.start, start), min(span.stop, start + BLOCK_BYTES)))
        return [_Block(self, self.folder / str(number), within) for number, within in wanted.items()]

    def _create(self) -> None:
        length = self.remote.read(range(LENGTH_BYTES))
        damaged = DinError(f"{self.remote.url} is truncated, or is not a safetensors file")
        if data_offset(length) > min(self.remote.size or 0, MAX_HEADER_BYTES):
            raise damaged
        header = self.remote.read(range(LENGTH_BYTES, data_offset(length)))
        draft = self.folder.with_name(f"draft-{uuid.uuid4().hex}")
        with _writing(self.folder), ExitStack() as cleanup:
            draft.mkdir(parents=True)
            cleanup.callback(discard, draft)
            with (draft / self.path.name).open("wb") as file:
                file.write(length + header)
                file.truncate(self.remote.size)
                os.fsync(file)
            try:
                read_header(draft / self.path.name)
                draft.rename(self.folder)
            except DinError:
                raise damaged from None
            except OSError:
                if not self.folder.is_dir():  # otherwise another process was first
                    raise


class _Block:
    """What is wanted of one block of a mirror."""

    def __init__(self, mirror: Mirror, records: Path, wanted: list[range]) -> None:
        self._mirror, self._records, self._wanted = mirror, records, wanted
        self.lacking = sum(map(len, self._gaps()))

    def fill(self) -> None:
        with self._turn():
            gaps = self._gaps()
            self.lacking = sum(map(len, gaps))
            for gap in gaps:
                start = gap.start
                for piece in _gathered(self._mirror.remote.stream(gap)):
                    self._save(start, piece)
                    start += len(piece)

    def _gaps(self) -> list[range]:
        names = (record.name.split("-") for record in self._records.glob("[0-9]*-[0-9]*"))
        return without(self._wanted, [range(int(start), int(stop)) for start, stop in names])

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with ExitStack() as held:
            with _writing(self._mirror.folder):
                self._records.mkdir(exist_ok=True)
                seen, since = 0, time.monotonic()
                while self.lacking and time.monotonic() - since < PATIENCE_SECONDS:
                    with suppress(TimeoutError):
                        held.enter_context(WeakFileLock(self._records / "lock", timeout=POLL_SECONDS))
                        break
                    self.lacking = sum(map(len, self._gaps()))
                    if (count := len(list(self._records.iterdir()))) != seen:
                        seen, since = count, time.monotonic()
            yield

    def _save(self, start: int, piece: bytearray) -> None:
        with _writing(self._mirror.folder):
            # Not fsync, which would wait for the other writers' bytes too.
            with os.fdopen(os.open(self._mirror.path, os.O_WRONLY | os.O_DSYNC), "wb") as file:
                file.seek(start)
                file.write(piece)
            (self._records / f"{start}-{start + len(piece)}").touch()
        self.lacking -= len(piece)


def fill(wanted: Mapping[Mirror, list[range]], progress: Callable[[int, int], None]) -> None:
    """`progress` gets the bytes present and the bytes wanted, on this thread, if any were lacking."""
    total = sum(len(span) for spans in wanted.values() for span in merged(spans))
    blocks = [block for mirror, spans in wanted.items() for block in mirror.blocks(spans) if block.lacking]
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        running = {pool.submit(block.fill) for block in blocks}
        while running:
            ended, running = wait(running, POLL_SECONDS, FIRST_EXCEPTION)
            for each in ended:
                each.result()
            progress(total - sum(block.lacking for block in blocks), total)
    finally:
        pool.shutdown(cancel_futures=True)


def merged(spans: Iterable[range]) -> list[range]:
    """The same bytes in order, in as few spans as can be."""
    result: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if result and span.start <= result[-1].stop:
            result[-1] = range(result[-1].start, max(result[-1].stop, span.stop))
        else:
            result.append(span)
    return result


def without(spans: Iterable[range], others: Iterable[range]) -> list[range]:
    left, holes = [], merged(others)
    for span in merged(spans):
        start = span.start
        for hole in holes:
            left.append(range(start, min(hole.start, span.stop)))
            start = max(start, hole.stop)
        left.append(range(start, span.stop))
    return [span for span in left if span]


def _gathered(chunks: Iterator[bytes]) -> Iterator[bytearray]:
    """Joins chunks into pieces that are worth a write. What arrived before a failure is not lost."""
    piece, since = bytearray(), time.monotonic()
    try:
        for chunk in chunks:
            piece += chunk
            if len(piece) >= SAVE_BYTES or time.monotonic() - since > SAVE_SECONDS:
                yield piece
                piece, since = bytearray(), time.monotonic()
    except Exception:
        if piece:
            yield piece
        raise
    if piece:
        yield piece


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DinError(f"cannot write to the cache at {folder}: {error.strerror}") from None
